import { actionButtons, mayControl } from "../actions.js";
import { get, jobPath } from "../api.js";
import { h } from "../dom.js";
import { counted, duration, moment, number, sentence, size, sum, visible } from "../format.js";
import { pageNumber } from "../router.js";
import { among, KINDS, LIVE } from "../states.js";
import { card, choices, empty, facts, gauge, heading, jobLink, pager, progress, stateBadge, table, tally } from "../widgets.js";
import { isMany, jobTable } from "./job-table.js";
import { logPane } from "./log.js";

const PAGE_SIZE = 25;
const TASK_STATES = ["all", "running", "pending", "completed", "failed"];

const taskState = (query) => (TASK_STATES.includes(query.state) ? query.state : "all");
const streamOf = (query) => (query.stream === "stderr" ? "stderr" : "stdout");
const path = (text) => text && h("code", visible(text));

function status({ job, plan }) {
  if (!job.detail || (isMany(job) && job.state !== "pending")) return null;
  const start = plan?.start ? `, and should start at ${moment(plan.start)}` : "";
  const place = plan ? ` It is number ${number(plan.place)} in line${start}.` : "";
  const tone = KINDS.failed.includes(job.state) ? "failed" : job.state === "cancelled" ? "cancelled" : null;
  return h("p.notice", { class: tone }, `It ${visible(job.detail)}.${place}`);
}

function details({ job, hosts }) {
  const each = isMany(job) ? " each" : "";
  const asked = [job.cpus && counted(job.cpus, "CPU"), job.gpus && counted(job.gpus, "GPU")];
  const time = (at) => at && moment(at, "medium");
  return card(
    "Details",
    null,
    facts([
      ["Array", job.index != null && jobLink(job.id.replace(/_\d+/, ""), `${counted(job.array_size, "task")}`)],
      ["User", job.user],
      ["Queue", job.sent_to ?? job.queue],
      ["Account", job.account],
      ["QOS", job.qos !== "normal" && job.qos],
      ["Reservation", job.reservation],
      ["Asks for", asked.filter(Boolean).join(", ") + each],
      ["Memory", job.memory && `${size(job.memory)} on each node`],
      ["Time limit", job.time_limit && duration(job.time_limit)],
      ["Nodes", !isMany(job) && hosts],
      ["Submitted", time(job.submitted)],
      ["Started", time(job.started)],
      ["Ended", time(job.ended)],
      ["Exit status", !isMany(job) && job.exit_code?.toString()],
      ["Restarts", job.restarts],
      ["Command", path(job.command)],
      ["Directory", path(job.directory)],
      ["Output", path(job.stdout)],
    ]),
  );
}

function usage({ job, used }) {
  if (!used) return null;
  const busy = used.cpu_share * used.cpus;
  const unbounded = (label, text) => h(".gauge", h("span.label", label), h("span.figure", text, h("small", " with no limit")));
  return card(
    "Used and requested",
    null,
    h(
      ".gauges.padded",
      gauge("CPUs busy, on average", busy, used.cpus),
      used.memory ? gauge("Peak memory", used.peak_memory, used.memory, size) : unbounded("Peak memory", size(used.peak_memory)),
      job.time_limit ? gauge("Time", used.seconds, job.time_limit, duration) : unbounded("Time", duration(used.seconds)),
      used.advice.map((text) => h("p.notice", `It ${text}.`)),
    ),
  );
}

function tasks(job, page, query) {
  const total = sum(Object.values(job.tasks));
  const counts = tally(job.tasks).map(([kind, count]) => h("span.badge", { class: kind }, `${number(count)} ${kind}`));
  const options = TASK_STATES.map((state) => [state, sentence(state)]);
  return [
    card(
      "Progress",
      h("span.label", `${number(total - among(job.tasks, LIVE))} of ${number(total)} have ended`),
      h(".gauges.padded", progress(job.tasks), h(".legend", counts)),
    ),
    card(
      "Tasks",
      choices("State", "state", options, taskState(query)),
      page.jobs.length ? jobTable("Tasks", page.jobs, { ofOneJob: true }) : empty("No such tasks"),
      pager(pageNumber(query), PAGE_SIZE, page.total, "rows"),
    ),
  ];
}

function history(events) {
  const columns = [
    ["Time", (event) => moment(event.time, "medium"), "narrow"],
    ["Event", (event) => event.event, "narrow"],
    ["Detail", (event) => visible(event.detail), "prose"],
  ];
  return card("History", null, table("History", columns, events, () => null));
}

export function jobPage(app) {
  const log = logPane(app);
  const texts = {};

  /** Asked for only when it is opened: an environment may hold secrets. */
  function folded(title, id, part, textOf) {
    const ontoggle = async ({ target }) => {
      if (!target.open) return;
      texts[part] = await get(jobPath(id, part)).then(textOf, (error) => error.message);
      app.redraw();
    };
    return h("details.card", { ontoggle }, h("summary", title), h("pre", { tabindex: 0 }, texts[part]));
  }

  const script = (found) => visible([found.script, ...found.arguments].filter((each) => each != null).join("\n"), "\t\n");
  const variables = (found) => Object.entries(found.environment).sort().map((pair) => visible(pair.join("="))).join("\n");
  const isOwn = (job) => job.user === app.me.user;

  return {
    async load({ id, query }) {
      const found = await get(`overview/${jobPath(id)}`);
      if (isMany(found.job)) {
        const window = { limit: PAGE_SIZE, offset: (pageNumber(query) - 1) * PAGE_SIZE };
        return { ...found, page: await get(jobPath(id, "tasks"), { state: KINDS[taskState(query)]?.join(","), ...window }) };
      }
      return { ...found, ...(await get(jobPath(id, "history"))) };
    },

    loaded({ job }, { query }) {
      if (isOwn(job) && !isMany(job)) log.follow(job, streamOf(query));
    },

    view(found, { query }) {
      const { job } = found;
      const output = () => (isOwn(job) ? log.view(job, streamOf(query)) : card("Output", null, empty(`Only ${job.user} may read it`)));
      return [
        heading(
          [h("span.label", job.id), " ", visible(job.name)],
          stateBadge(job),
          mayControl(job, app.me) && h(".actions", actionButtons([job], app.refresh)),
        ),
        status(found),
        h(
          ".columns",
          h(
            ".stack",
            isMany(job) ? tasks(job, found.page, query) : [output(), history(found.events)],
            isOwn(job) && [folded("Script and arguments", job.id, "script", script), folded("Environment", job.id, "environment", variables)],
          ),
          h(".stack", usage(found), details(found)),
        ),
      ];
    },

    drawn: log.drawn,
    pause: log.pause,
  };
}
