// Prints, as JSON, the milliseconds that Chromium takes to draw a page and to refilter each of its views. usage: timing.js PAGE
import { pathToFileURL } from "node:url";
import { browserStart, LAPTOP } from "./browser.js";

const ROUNDS = 5;

function median(values) {
  return values.sort((a, b) => a - b)[values.length >> 1];
}

/** Runs in the page. Gives the time to the end of the next frame: from a change, or without one from the start of loading. */
async function frameTime(change) {
  const start = change ? performance.now() : 0;
  const target = document.querySelector(change?.selector ?? "body");
  if (change?.key) target.dispatchEvent(new KeyboardEvent("keydown", { key: change.key, bubbles: true }));
  if (change?.value) Object.assign(target, { value: change.value }).dispatchEvent(new Event("change"));
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector("main"));
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now() - start;
}

// Of the time range, of the ranks, and of the form of values, which is all that a count of one thread can change.
const CHANGES = [
  ["+", "ArrowLeft", "ArrowRight", "ArrowRight", "-"].map((key) => ({ selector: ".plot", key })),
  ["0-2047", "1024-4095", "5", "0-3000", "0-4095"].map((value) => ({ selector: "input.set", value })),
  [..."%%%%%"].map((key) => ({ selector: "main", key })),
];

/** That of the slowest kind of change. */
async function refilterTime(page) {
  const medians = [];
  for (const changes of CHANGES) {
    if (!(await page.locator(changes[0].selector).count())) continue;
    const times = [];
    for (const change of changes) times.push(await page.evaluate(frameTime, change));
    medians.push(median(times));
  }
  return Math.max(...medians);
}

const browser = await browserStart();
const drawn = [];
const refiltered = {};
for (let round = 0; round < ROUNDS; round++) {
  const page = await browser.newPage({ viewport: LAPTOP });
  await page.goto(pathToFileURL(process.argv[2]).href);
  drawn.push(await page.evaluate(frameTime));
  for (const view of round ? [] : await page.locator("nav a").allTextContents()) {
    await page.locator("nav").getByRole("link", { name: view }).click();
    refiltered[view] = await refilterTime(page);
  }
  await page.close();
}
await browser.close();
console.log(JSON.stringify({ drawn: median(drawn), refiltered }));
