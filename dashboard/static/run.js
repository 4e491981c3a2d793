// One run: how it is doing, its curves and what it is made of.

import { stopButton } from "./actions.js";
import { chart, chartControls, metricName } from "./charts/chart.js";
import { configCard } from "./config.js";
import { h } from "./dom.js";
import { isLive } from "./filters.js";
import * as format from "./format.js";
import { actionsCard, checkpointsCard, clipCard, processesCard, timeCard } from "./panels.js";
import { choice, command, hasSeveralTasks, notice, ofBudget, progressBar, sentence, stateLabel, verdictName } from "./parts.js";
import * as view from "./view.js";

// The metrics that say most come first, and those of the machine last. The others lie between, by name.
const FIRST = [
  "eval/score",
  "length",
  "loss",
  "entropy",
  "q_value",
  "td_error",
  "kl",
  "explained_variance",
  "grad_norm",
  "predicted_value",
  "discounted_return",
];
const LAST = ["steps_per_second", "acting", "learning", "waiting", "seconds_left", "updates"];

const PARTS = [
  ["curves", "Curves"],
  ["config", "Config"],
];
const CARDS = [clipCard, timeCard, actionsCard, processesCard, checkpointsCard];

const STATES = {
  waiting: ["quiet", "This run has not started", "Its sweep has planned it."],
  starting: ["quiet", "This run is starting", "Its curves appear here after its first steps."],
  stopping: ["quiet", "This run is stopping", "It ends when it has saved a checkpoint."],
  interrupted: ["quiet", "This run was stopped", "It saved before it ended."],
  killed: [
    "bad",
    "This run was killed",
    "Its process ended without saving, as when memory runs out or a job's time is up.",
  ],
  failed: ["bad", "This run failed"],
  damaged: ["bad", "This run's folder is damaged"],
};

/** `detail` is missing until it has been fetched. */
export function runPage({ runs, may_act: mayAct }, detail) {
  const run = runs.find((each) => each.id === view.get("run"));
  if (!run) {
    const back = h("a.button", { href: view.runsLink() }, "Show all runs");
    return notice("This run is not here", h("p", {}, "Its folder was moved or deleted."), back);
  }
  const hasBegun = run.steps > 0 || run.tasks.some((task) => task.sparkline.length > 0);
  const showsCurves = hasBegun && view.get("part") !== "config";
  const main = showsCurves ? charts(run, detail) : detail && configCard(run, runs, detail);
  const side = detail && CARDS.map((card) => card(run, detail));
  const verdicts = run.health.filter(({ message }) => message !== run.error);
  return [
    heading(run, detail, mayAct),
    stateBanner(run),
    verdicts.map(({ code, message }) => banner("warning", code, verdictName(code), h("p", {}, sentence(message)))),
    detail?.damage.map((text) => banner("warning", text, "A log is damaged", h("p", {}, text))),
    hasBegun && facts(run, detail),
    hasBegun && h("div.toolbar", { key: "tools" }, choice("part", "Part", PARTS), showsCurves && chartControls()),
    h("div.columns", { key: run.id }, h("div.wide", {}, main), h("div.side", {}, side)),
  ];
}

function heading(run, detail, mayAct) {
  const about = [run.env, run.method, run.seed != null && `seed ${run.seed}`, detail?.device, run.folder];
  return h(
    "header.title",
    {},
    h("div", {}, h("h1", { tabindex: -1 }, run.name), h("p.muted", {}, about.filter(Boolean).join(" · "))),
    stateLabel(run),
    isLive(run) && run.state !== "stopping" && stopButton(run, "run", mayAct),
  );
}

function banner(tone, key, title, ...body) {
  return h("section.banner", { key, class: tone, "aria-label": title }, h("h2", {}, title), h("div", {}, body));
}

function stateBanner(run) {
  if (!(run.state in STATES)) return null;
  const [tone, title, explanation] = STATES[run.state];
  const how = run.checkpoint_steps
    ? `To go on from its checkpoint at ${format.count(run.checkpoint_steps)} steps:`
    : "It has no checkpoint. To start it again:";
  return banner(
    tone,
    "state",
    title,
    explanation && h("p", {}, explanation),
    run.error && h("pre", {}, run.error),
    run.can_resume && [h("p", {}, how), command(run.resume_command)],
  );
}

function facts(run, detail) {
  const fact = (name, ...value) => h("div", {}, h("dt", {}, name), h("dd", {}, value));
  return h(
    "dl.card.facts",
    {},
    run.tasks.map(({ env, score }) => fact(titled("Score", run, env), format.number(score))),
    fact("Steps", format.count(run.steps), h("small", {}, ofBudget(run)), progressBar(run)),
    fact("Steps a second", format.number(run.speed)),
    fact(isLive(run) ? "Time so far" : "Time taken", format.duration(run.seconds)),
    run.seconds_left != null && fact("Time left", format.duration(run.seconds_left)),
    detail?.tasks.map(
      ({ env, best_eval_score: best }) => best != null && fact(titled("Best evaluation", run, env), format.number(best)),
    ),
  );
}

function titled(title, run, env) {
  return env && hasSeveralTasks(run) ? `${title} on ${env}` : title;
}

function ordered(metrics) {
  const others = metrics.filter((name) => !FIRST.includes(name) && !LAST.includes(name));
  return [...FIRST, ...others, ...LAST].filter((name) => metrics.includes(name));
}

function charts(run, detail) {
  /** Without `env` it is a chart of the whole run. A task counts only its own steps, so it has its own zoom. */
  function draw(metric, env, options) {
    const subject = env && hasSeveralTasks(run) ? `${run.id}.${env}` : run.id;
    const title = titled(metricName(metric), run, env);
    const subtitle = metric === "eval/score" && detail.eval_conditions;
    return chart([run], subject, { title, subtitle, metric, env, ...options });
  }
  const subtitle = hasSeveralTasks(run) && "by the steps taken in this task";
  const scores = run.tasks.map(({ env }) => {
    const title = titled("Score", run, env);
    return h("section.card", { key: title, "aria-label": title }, draw("score", env, { subtitle, isLarge: true }));
  });
  const small = [
    ...(detail?.tasks ?? []).flatMap(({ env, metrics }) => ordered(metrics).map((metric) => draw(metric, env))),
    ...ordered(detail?.metrics ?? []).map((metric) => draw(metric)),
  ];
  return [scores, small.length > 0 && h("section.card.multiples", { "aria-label": "Metrics" }, small)];
}
