// assay html
#include "render/html.h"

#include "cli/browser.h"
#include "cli/input.h"
#include "launch/output.h"
#include "render/page.h"

static bool page_print(FILE *file, const struct view *view, const struct options *options, struct error *err)
{
	html_write(file, view, &(struct html_request){ !options->no_source, &options->search });
	return true;
}

int command_html(const struct options *options)
{
	g_autofree char *path = input_output_name(options, ".html");
	struct options named = *options;
	named.output = path;
	named.is_output_default = !options->output;
	int status = input_show(&named, page_print);
	if (status != EXIT_SUCCESS)
		return status;
	page_complain("wrote %s", path);
	struct error err;
	if (!options->opens || browser_open(path, &err))
		return EXIT_SUCCESS;
	page_complain("%s", err.text);
	return EXIT_FAILURE;
}
