// `assay debug --dap`, driven by Microsoft's test client. tests/system/test_debug.py sets the variables.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { DebugClient } from "@vscode/debugadapter-testsupport";

const env = process.env;
const lineOf = (path, mark) =>
  1 +
  readFileSync(path, "utf8")
    .split("\n")
    .findIndex((line) => line.endsWith(`LINE ${mark}`));

async function session(launch, path, breakpoints, body) {
  const adapter = spawn(env.TESTED_ASSAY, ["debug", "--dap"], { stdio: ["pipe", "pipe", "inherit"] });
  const client = new DebugClient("", "", "assay");
  client.defaultTimeout = 60000;
  client.connect(adapter.stdout, adapter.stdin);
  client.log = "";
  client.on("output", (event) => {
    client.log += event.body.output;
  });
  const ended = once(adapter, "exit");
  try {
    await Promise.all([
      client.waitForEvent("initialized"),
      launch.pid ? client.initializeRequest().then(() => client.attachRequest(launch)) : client.launch(launch),
    ]);
    const set = await client.setBreakpointsRequest({ source: { path }, breakpoints });
    assert.deepEqual(
      set.body.breakpoints.map((each) => [each.verified, each.line]),
      breakpoints.map((each) => [true, each.line]),
    );
    await client.configurationDoneRequest();
    await body(client);
    await client.disconnectRequest();
  } finally {
    adapter.stdin.end();
  }
  assert.deepEqual(await ended, [0, null]);
}

// Ranks stop in their own time, so this waits for the groups to come to rest at these lines.
async function rest(client, wanted) {
  for (const end = Date.now() + 60000; ; await new Promise((wake) => setTimeout(wake, 20))) {
    const found = {};
    for (const { id, name } of (await client.threadsRequest()).body.threads)
      found[name] = { threadId: id, frame: (await client.stackTraceRequest({ threadId: id })).body.stackFrames[0] };
    const lines = Object.fromEntries(Object.entries(found).map(([name, each]) => [name, each.frame?.line]));
    if (JSON.stringify(lines) === JSON.stringify(wanted)) return found;
    assert.ok(Date.now() < end, JSON.stringify(lines));
  }
}

async function opened(client, variablesReference) {
  const { variables } = (await client.variablesRequest({ variablesReference })).body;
  return Object.fromEntries(variables.map((each) => [each.name, each]));
}

async function locals(client, frame) {
  const reference = (await client.scopesRequest({ frameId: frame.id })).body.scopes[0].variablesReference;
  return [reference, await opened(client, reference)];
}

test("groups of ranks are threads", () => {
  const [own, round, square] = ["own", "round", "square"].map((mark) => lineOf(env.SOURCE, mark));
  const launch = { launcher: [...env.LAUNCHER.split(" "), "-n", 3], program: env.PROGRAM };
  const points = [{ line: own }, { line: round, logMessage: "{round} and {total}" }, { line: own + 4, condition: "rank == 1" }];
  return session(launch, env.SOURCE, points, async (client) => {
    const all = (await rest(client, { "ranks 0-2": own }))["ranks 0-2"];
    assert.equal(all.frame.source.path, env.SOURCE);
    const [, variables] = await locals(client, all.frame);
    assert.equal(variables.parity.value, "[0,2] 0  [1] 1");
    assert.equal((await opened(client, variables.parity.variablesReference))["rank 1"].value, "1");
    const evaluate = async (expression, context) =>
      (await client.evaluateRequest({ expression, context, frameId: all.frame.id })).body.result;
    assert.equal(await evaluate("size", "hover"), "3");
    assert.match(await evaluate("array field", "repl"), /In all: 300 values/);
    await assert.rejects(evaluate("absent", "watch"), /No symbol/);

    await Promise.all([client.assertStoppedLocation("step", { line: square }), client.stepInRequest(all)]);
    await rest(client, { "ranks 0-2": square });
    await client.continueRequest(all);
    await rest(client, { "ranks 0,2": undefined, "rank 1": own + 4 });
    const [exit] = await Promise.all([
      client.waitForEvent("exited"),
      client.waitForEvent("terminated"),
      client.continueRequest({ threadId: 2 }),
    ]);
    assert.equal(exit.body.exitCode, 0);
    assert.match(client.log, /hello\n.*round = 2, total = 13\n/s);
  });
});

test("structures open, and variables can be set", () => {
  const line = lineOf(env.PLAIN_SOURCE, "built");
  return session({ program: env.PLAIN }, env.PLAIN_SOURCE, [{ line }], async (client) => {
    const [reference, variables] = await locals(client, (await rest(client, { "rank 0": line }))["rank 0"].frame);
    const cell = await opened(client, variables.cell.variablesReference);
    assert.equal((await opened(client, cell.sides.variablesReference))["[1]"].value, "8");
    assert.equal((await opened(client, variables.values.variablesReference))["[2]"].value, "4");
    assert.equal((await client.setVariableRequest({ variablesReference: reference, name: "argc", value: "0" })).body.value, "0");
    await assert.rejects(client.customRequest("stepBack", {}), /does not answer/);
  });
});

test("it attaches, and lets go", async () => {
  const sleeper = spawn(env.SLEEPER, ["tick"]);
  try {
    await once(sleeper.stdout, "data");
    await session({ pid: sleeper.pid }, env.SOURCE, [], async (client) => {
      const hover = await client.evaluateRequest({ expression: "is_done", context: "hover" });
      assert.equal(hover.body.result, "0");
    });
    assert.match(readFileSync(`/proc/${sleeper.pid}/status`, "utf8"), /State:\t[RS].*TracerPid:\t0\n/s);
  } finally {
    sleeper.kill();
  }
});
