// The cards beside a run's curves: its clip, its time, its actions, its processes and its checkpoints.

import * as api from "./api.js";
import { h } from "./dom.js";
import { isLive } from "./filters.js";
import * as format from "./format.js";
import { card, sentence, table } from "./parts.js";
import * as view from "./view.js";

const TIME_NAMES = new Map([["forward_backward", "Forward and backward"]]);
const ROLE_NAMES = new Map([["env_worker", "Stepping process"]]);

// The clip is fetched, since an image's own request could not carry the token.
let clip = { version: null, address: null };

async function loadClip(id, version) {
  const next = { id, version, address: clip.id === id ? clip.address : null };
  if (!next.address) URL.revokeObjectURL(clip.address);
  clip = next;
  const file = await api.getFile("clip", { id }).catch(() => null);
  if (clip !== next) return;
  if (!file) {
    next.version = null; // the next update tries again
    return;
  }
  URL.revokeObjectURL(next.address);
  next.address = URL.createObjectURL(file);
  view.redraw();
}

export function clipCard(run, { clip: version, why_no_clip: reason }) {
  if (!version) return reason ? card("Newest clip", h("p.muted", {}, sentence(`No clip: ${reason}`))) : null;
  if (clip.id !== run.id || clip.version !== version) loadClip(run.id, version);
  return card("Newest clip", clip.address && h("img.clip", { src: clip.address, alt: "The agent at play" }));
}

export function timeCard(run, { time_split: split, advice }) {
  const shares = Object.entries(split);
  if (!shares.length) return null;
  const parts = shares.map(([name, share], index) => ({
    name: TIME_NAMES.get(name) ?? format.words(name),
    share,
    color: `var(--series-${index % 10})`,
  }));
  const piece = ({ name, share, color }) =>
    h("span", { title: name, style: { "flex-grow": share, background: color } });
  const item = ({ name, share, color }) =>
    h("li", {}, h("span.dot", { style: { background: color } }), name, h("span.share", {}, format.percent(share)));
  const used = parts.filter(({ share }) => share > 0);
  return card(
    "Where the time goes",
    h("div.time-bar", { "aria-hidden": true }, used.map(piece)),
    h("ul.shares", {}, used.map(item)),
    advice && h("p.advice", {}, sentence(advice)),
  );
}

export function actionsCard(run, { action_shares: shares }) {
  const bar = ([action, share]) =>
    h(
      "li",
      {},
      h("span.muted", {}, action),
      h("span.progress", {}, h("span", { style: { width: `${100 * share}%` } })),
      h("span.share", {}, format.percent(share)),
    );
  const bars = Object.entries(shares).map(bar);
  return bars.length > 0 && card("Actions taken lately", h("ul.actions", {}, bars));
}

function plainTable(titles, rows) {
  const cell = (text) => h("td", {}, text);
  const head = titles.map((title) => h("th", {}, title));
  const body = rows.map((texts) => h("tr", {}, texts.map(cell)));
  return h("div.scroll", {}, table("table.plain", head, body));
}

export function processesCard(run, { processes }) {
  if (!processes.length) return null;
  const rows = processes.map(({ role, index, host, pid, restarts }) => [
    `${ROLE_NAMES.get(role) ?? format.words(role)} ${index ?? ""}`,
    host,
    `${pid}`,
    restarts ? h("span.tag.warning", {}, `${restarts}`) : format.count(restarts),
  ]);
  const title = isLive(run) ? "Processes" : "Its last processes";
  return card(title, plainTable(["Role", "Host", "PID", "Restarts"], rows));
}

export function checkpointsCard(run, { checkpoints }) {
  if (!run.env) return null;
  const rows = checkpoints.map(({ name, steps, age }) => [
    name,
    format.count(steps),
    age == null ? "–" : `${format.duration(age)} ago`,
  ]);
  if (!rows.length) return card("Checkpoints", h("p.muted", {}, "None yet."));
  return card("Checkpoints", plainTable(["Name", "Steps", "Saved"], rows));
}
