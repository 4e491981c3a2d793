// Keeps the page up to date: asks the server, and draws the view that the address names.

import * as api from "./api.js";
import { curves } from "./curves.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { keyHints, onKey } from "./keys.js";
import { overview } from "./overview.js";
import { command, notice } from "./parts.js";
import { runPage } from "./run.js";
import * as view from "./view.js";

const REFRESH_MILLISECONDS = 2000;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

let listing; // the server's last answer about all runs
let detail; // and about the open run
let failure; // why the last refresh failed
let updatedAt;
let asked; // what the refresh in progress, or the last one, asked for
let timer;

function question() {
  return { id: view.get("run"), beside: view.get("beside") };
}

async function refresh() {
  clearTimeout(timer);
  const mine = (asked = question());
  try {
    const answers = await Promise.all([api.get("runs"), mine.id && api.get("run", mine)]);
    if (mine !== asked) return;
    [listing, detail] = answers;
    failure = null;
    updatedAt = Date.now();
  } catch (error) {
    if (mine !== asked) return;
    failure = error;
  }
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MILLISECONDS);
  draw();
}

function draw() {
  if (JSON.stringify(question()) !== JSON.stringify(asked)) refresh();
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? (systemIsDark.matches ? "dark" : "light");
  const run = listing?.runs.find((each) => each.id === view.get("run"));
  document.title = `${run?.name ?? (view.get("page") === "curves" ? "Curves" : "Runs")} · Joyride`;
  render(document.getElementById("page"), [
    topBar(),
    h("div", { role: "alert" }, failure && failureBar()),
    h("main", { class: failure && "stale" }, listing?.has_links_out && linksNote(), listing && content()),
    listing?.runs.length > 0 && keyHints(),
  ]);
}

function content() {
  if (view.get("run")) return runPage(listing, detail?.id === view.get("run") ? detail : null);
  if (!listing.runs.length) return noRuns();
  return view.get("page") === "curves" ? curves(listing) : overview(listing);
}

function noRuns() {
  const folders = listing.folders.map((folder) => `“${folder}”`).join(" or ");
  const text = `A run appears here as soon as it starts in ${folders}. To start one:`;
  return notice("No runs yet", h("p", {}, text), command(listing.example_command));
}

function linksNote() {
  const text =
    "Runs with links that lead out of these folders are not shown. Give joyride dashboard those folders too.";
  return h("p.muted", { key: "links" }, text);
}

function topBar() {
  const current = view.get("run") ? null : view.get("page", "runs");
  const tab = (name, href) => h("a", { href, "aria-current": name === current ? "page" : null }, format.words(name));
  const theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  function switchTheme() {
    localStorage.setItem("theme", theme);
    draw();
  }
  return h(
    "header.top",
    {},
    h("span.brand", {}, h("img", { src: "static/icon.svg", alt: "" }), "Joyride"),
    h("nav", {}, tab("runs", view.runsLink()), tab("curves", view.curvesLink())),
    h("span.folders", {}, listing?.folders.join(", ")),
    h("span.state", { "data-state": failure ? "failed" : "live" }, failure ? "Not connected" : "Live"),
    h("button.theme", {
      onclick: switchTheme,
      "aria-label": `Use the ${theme} theme`,
      title: `Use the ${theme} theme`,
    }),
  );
}

function failureBar() {
  const since = updatedAt ? ` This is how things stood at ${new Date(updatedAt).toLocaleTimeString()}.` : "";
  return h("p.failure", {}, failure.message, since, " The page keeps trying.");
}

function navigate({ oldURL }) {
  const left = new URLSearchParams(new URL(oldURL).hash.slice(1)).get("run");
  draw();
  scrollTo(0, 0);
  // Coming back from a run, the keyboard goes on from that run's row.
  const row = [...document.querySelectorAll("a.run")].find((link) => link.hash === view.runLink(left));
  (row ?? document.querySelector("h1"))?.focus();
}

addEventListener("hashchange", navigate);
addEventListener("redraw", draw);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
systemIsDark.addEventListener("change", draw);
draw();
