// Shows the page that the address names, and keeps it fresh.
//
// A page is a function of `app` that returns `load(route)` and `view(data, route)`, and perhaps
// `loaded(data, route)`, `drawn()` and `pause()`. It lasts while only the query changes.

import { ApiError, get } from "./api.js";
import { bar } from "./bar.js";
import { h, render } from "./dom.js";
import { clock, sentence } from "./format.js";
import { onKey } from "./keys.js";
import { Live } from "./live.js";
import { jobPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { nodePage } from "./pages/node.js";
import { overviewPage } from "./pages/overview.js";
import { signIn } from "./pages/sign-in.js";
import { submitPage } from "./pages/submit.js";
import { timelinePage } from "./pages/timeline.js";
import { usagePage } from "./pages/usage.js";
import { currentRoute, href } from "./router.js";
import * as session from "./session.js";
import { empty } from "./widgets.js";

const GOOD_FOR_MS = 5000;
const RETRY_MS = 2000;
const LISTS = new Map([
  ["", overviewPage],
  ["jobs", jobsPage],
  ["timeline", timelinePage],
  ["usage", usagePage],
  ["submit", submitPage],
]);
const ITEMS = new Map([["jobs", jobPage], ["nodes", nodePage]]);

const main = document.getElementById("page");
const live = new Live(refresh, drawFrame);
const app = { me: null, redraw: draw, refresh: () => live.now() };
let opened = { address: null, page: null };
let shown = { address: null, view: () => null };
let trouble = "";
let lastHeard = 0;
let refusal = "";

function missingPage() {
  return { load: () => Promise.reject(new ApiError("there is no such page", 404)) };
}

async function refresh(isLatest) {
  const route = currentRoute();
  const address = href(route.section, route.id);
  if (!session.token()) {
    show("sign-in", () => signIn(refusal, app.refresh));
    return null;
  }
  try {
    app.me ??= await get("me");
    if (opened.address !== address) {
      pause();
      opened = { address, page: ((route.id ? ITEMS : LISTS).get(route.section) ?? missingPage)(app) };
    }
    const { page } = opened;
    const data = await page.load(route);
    if (!isLatest()) return null;
    [trouble, lastHeard] = ["", Date.now() / 1000];
    if (!document.hidden) page.loaded?.(data, route);
    show(address, () => page.view(data, route), page.drawn);
    return GOOD_FOR_MS;
  } catch (error) {
    if (!(error instanceof ApiError)) reportError(error);
    return isLatest() ? recover(error, address, isLatest) : null;
  }
}

function recover(error, address, isLatest) {
  if (error.status === 401) {
    session.forget();
    pause();
    [app.me, opened, trouble, refusal] = [null, {}, "", error.message];
    return refresh(isLatest);
  }
  trouble = error.passing ? error.message : "";
  if (!error.passing) {
    const back = h("a", { href: href("jobs") }, "See the jobs");
    show(`${address} failed`, () => empty(`${sentence(error.message)}.`, back));
    return Infinity;
  }
  if (shown.address !== address) show(null, () => null);
  drawFrame();
  return RETRY_MS;
}

function show(address, view, drawn) {
  const [arrived, first] = [shown.address !== address, !shown.address];
  shown = { address, view, drawn };
  if (arrived) main.replaceChildren();
  draw();
  if (!arrived) return;
  scrollTo(0, 0);
  (main.querySelector("[autofocus]") ?? (first ? null : main))?.focus({ preventScroll: true });
}

function draw() {
  render(main, shown.view());
  shown.drawn?.();
  document.title = [main.querySelector("h1")?.textContent, "qyard"].filter(Boolean).join(" · ");
  drawFrame();
}

function drawFrame() {
  const since = lastHeard ? ` What you see is from ${clock(lastHeard, "medium")}.` : "";
  render(document.getElementById("bar"), bar(app.me, currentRoute().section, live.connected && !trouble));
  render(document.getElementById("banner"), trouble && h("p", `Not connected: ${trouble}.${since} Trying again…`));
}

function pause() {
  opened.page?.pause?.();
}

function arrive() {
  if (session.takeFromAddress()) [app.me, opened.address] = [null, null];
  live.now();
}

addEventListener("hashchange", arrive);
document.addEventListener("visibilitychange", () => document.hidden && pause());
addEventListener("keydown", onKey);
if (!session.token() && !session.takeFromAddress()) await session.askOtherTabs();
arrive();
