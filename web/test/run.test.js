import assert from "node:assert/strict";
import { test } from "node:test";
import { ADVICE, ask, DESK, openDesk, REFUND, solo } from "./desk.js";
import { manyDeltas, manyItems } from "./floods.js";
import { visit } from "./suite.js";
import { button, client, HOLD, link, region, sent, shows, teach, testbed, until } from "./support.js";

const node = (page, id) => button(region(page, "Graph"), new RegExp(`^${id} `));
const row = (page, name) => page.getByRole("treeitem", { name });
const step = (page) => page.getByRole("complementary", { name: "Step" });
const listed = (page) => page.locator("tbody .whole-row").allInnerTexts();
const lists = (page, messages) => until(messages, async () => String(await listed(page)) === String(messages));

test("runs that wait come first, and the filters live in the address", async (t) => {
  await openDesk();
  await ask(REFUND);
  await ask(ADVICE, { labels: { customer: "acme" } });
  await ask("Fail.", { target: solo() });
  const page = await visit(t, "");
  await shows(region(page, "Waiting for a person"), "billing asks: I am sorry.");
  await lists(page, ["Fail.", ADVICE, REFUND]);
  const { costMicros, modelCalls } = (await client.usage({})).total.usage;
  await shows(region(page, "Spending"), `$${(Number(costMicros) / 1e6).toFixed(4)}3 runs, ${modelCalls} model calls`);

  await page.getByLabel("State").selectOption("Failed");
  await lists(page, ["Fail."]);
  await page.goBack();
  await page.getByLabel("Team").fill("desk");
  await page.keyboard.press("Enter");
  await lists(page, [ADVICE, REFUND]);
  await page.getByLabel("Label").fill("customer=acme");
  await page.keyboard.press("Enter");
  await lists(page, [ADVICE]);
  await page.reload();
  await lists(page, [ADVICE]);
  await page.getByLabel("To", { exact: true }).fill("2020-01-01");
  await link(page, "Clear the filters").click();
  await link(region(page, "Waiting for a person"), /billing asks/).click();
  await button(page, "1042").waitFor();
});

test("the graph follows a live run, with its route, items and rounds", async (t) => {
  await openDesk();
  await teach(["Describe your one tea", "Hojicha"], [HOLD, "Roasted."]);
  const { sessionId, runId } = await client.submit(ADVICE, { target: DESK });
  const page = await visit(t, `runs/${sessionId}/${runId}`);
  await shows(node(page, "teas"), "2 of 3 items");
  await shows(node(page, "writer"), "not started");
  assert.deepEqual(await page.locator(".route.taken").allTextContents(), ["advice (taken)"]);
  await testbed("release");
  await shows(node(page, "polish"), "round 2 of 3");
  await shows(node(page, "billing"), "skipped");
  await shows(page.getByRole("complementary").locator("table"), "Hojicha");
});

test("the graph and the timeline share a selection, which has an address", async (t) => {
  await openDesk();
  const page = await visit(t, (await ask(ADVICE)).address);
  await row(page, /taster item 1/).click();
  await shows(step(page), /load_skill.*Strong and malty/s);
  await shows(node(page, "taster").and(page.locator("[aria-pressed=true]")), "item 1");
  await node(page, "triage").click();
  await shows(page.getByRole("treeitem", { selected: true }), "triage");
  await page.goBack();
  await shows(page.getByRole("treeitem", { selected: true }), "taster");
  await link(page, "Sent").click();
  await button(page, "Later request").click();
  await page.reload();
  await shows(step(page), /Request 2 of 2.*10 in, 5 out.*Describe your one tea.*Assam.*Strong and malty/s);
  await step(page).getByText("The request as JSON").click();
  const json = step(page).locator(".fold .plain");
  await button(json, /^Show more/).click();
  await button(json, /^Show more/).waitFor({ state: "detached" });
  const shown = JSON.stringify(JSON.parse(await json.innerText()));
  assert.ok((await sent("Describe your one tea")).includes(shown));
});

test("a step is re-run with another instruction, and the results are compared", async (t) => {
  await openDesk();
  const page = await visit(t, (await ask(ADVICE)).address);
  await teach("Answer in rhyme.", ["Assam, ma'am, for four minutes."]);
  await row(page, /writer round 1/).click();
  await link(page, "Re-run").click();
  await page.getByLabel("Instruction").fill("Answer in rhyme.");
  await button(page, "Re-run with this instruction").click();
  await shows(region(page, "Re-run"), "Assam, ma'am");
  await shows(region(page, "Original"), "Start with Assam");
  await shows(region(page, "Steps"), "Reused at no cost: 5 steps.");
  await shows(page.locator("ins"), "rhyme");
  assert.equal((await sent("List the teas")).length, 1);

  await link(page, "Save the new team").click();
  await button(page, "Save to the library").click();
  await shows(page.getByLabel("Version"), "(latest)");
  assert.match((await client.rpc.getTeam({ name: "desk" })).blueprintText, /Answer in rhyme/);
});

test("a failed run says why, and goes on from where it stopped", async (t) => {
  await openDesk();
  await teach("Recommend one tea", { refuse: "the kettle is broken" });
  const page = await visit(t, (await ask(ADVICE)).address);
  await shows(page.getByRole("alert"), "the kettle is broken");
  await teach("Recommend one tea", ["Assam, for four minutes."]);
  await button(page, "Re-run from where it stopped").click();
  await shows(region(page, "Re-run"), /Completed.*Assam, for four minutes/s);
  assert.equal((await sent("List the teas")).length, 1);
});

test("a run of 1,000 items draws only the rows in view, and the keyboard reaches the last", async (t) => {
  const { sessionId, runId } = await manyItems();
  const page = await visit(t, `runs/${sessionId}/${runId}`);
  await testbed("release");
  await shows(node(page, "all"), "1,000 of 1,000 items");
  await page.getByRole("tree").press("End");
  await shows(page.getByRole("treeitem", { selected: true }), "item 1000");
  await shows(step(page), "Taken.");
  assert.ok((await page.getByRole("treeitem").count()) < 50);
});

test("an answer of 100,000 deltas is shown whole while it is still unfinished", async (t) => {
  const { sessionId, deltas } = await manyDeltas([], [HOLD]);
  const page = await visit(t, `chat/${sessionId}`);
  const output = page.locator(".output[aria-busy=true]");
  await shows(output.locator("p").last(), "The end.");
  const letters = (text) => text.replace(/[\s*]/g, "");
  assert.ok(letters(await output.textContent()) === letters(deltas.join("")));
});
