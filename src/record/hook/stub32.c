// What a 32-bit program loads in place of each of Assay's libraries (see launch/preload.h). It records
// nothing.

// Returning 0 makes the loader unload an LD_AUDIT library without a message.
unsigned la_version(unsigned version);
unsigned la_version(unsigned version)
{
	return 0;
}
