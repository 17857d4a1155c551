// Exercises the JIT compilers, regular expressions, a worker thread, and WebAssembly's use of SIGSEGV.
const { Worker, isMainThread, parentPort } = require("node:worker_threads");
const words = require("node:fs").readFileSync("words.txt", "utf8").split("\n");

if (isMainThread) {
	const counts = new Map();
	for (const word of words) counts.set(word, (counts.get(word) ?? 0) + 1);
	console.log(counts.size);
	// (module (memory 1) (func (export "load") (param i32) (result i32) local.get 0 i32.load))
	const code = Buffer.from("0061736d0100000001060160017f017f030201000503010001070801046c6f616400000a0901070020002802000b", "hex");
	try {
		new WebAssembly.Instance(new WebAssembly.Module(code)).exports.load(1 << 20);
	} catch (error) {
		console.log(error.message);
	}
	new Worker(__filename).on("message", console.log);
} else {
	parentPort.postMessage(words.filter((word) => /^[a-f].*[xyz]$/.test(word)).length);
}
