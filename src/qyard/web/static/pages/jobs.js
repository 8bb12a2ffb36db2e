import { actionButtons, mayControl } from "../actions.js";
import { get } from "../api.js";
import { h } from "../dom.js";
import { href, pageNumber, setQuery } from "../router.js";
import { KINDS, LIVE } from "../states.js";
import { choices, empty, heading, pager, searchField } from "../widgets.js";
import { jobTable } from "./job-table.js";

const PAGE_SIZE = 50;
const STATES = new Map(Object.entries({ active: LIVE, ...KINDS, all: [] }));
const TITLES = ["Active", "Running", "Pending", "Completed", "Failed", "Cancelled", "All"];

const stateOf = (query) => (STATES.has(query.state) ? query.state : "active");

export function jobsPage(app) {
  const selected = new Set();
  let queues = null;

  /** The list of jobs does not wait for this. */
  async function loadQueues() {
    queues = [];
    try {
      queues = (await get("queues")).queues.map((queue) => queue.name);
      app.redraw();
    } catch {
      queues = null; // The next refresh tries again.
    }
  }

  function filters(query) {
    const mine = query.user === app.me.user;
    const names = [...new Set([...(queues ?? []), query.queue].filter(Boolean))];
    const onchange = ({ target }) => setQuery({ queue: target.value });
    return h(
      ".filters",
      choices("State", "state", TITLES.map((title) => [title.toLowerCase(), title]), stateOf(query)),
      searchField("Search names", query.search, (search) => setQuery({ search }), { "data-key": "/" }),
      searchField("User", query.user, (user) => setQuery({ user }), { class: "short" }),
      h(
        "select",
        { "aria-label": "Queue", value: query.queue ?? "", onchange },
        h("option", { value: "" }, "All queues"),
        names.map((name) => h("option", { key: name }, name)),
      ),
      h("label.check", h("input", { type: "checkbox", checked: mine, onchange: () => setQuery({ user: mine ? null : app.me.user }) }), "Mine"),
    );
  }

  function checkbox(label, jobs) {
    const checked = jobs.length > 0 && jobs.every((job) => selected.has(job.id));
    const onchange = () => {
      for (const job of jobs) selected[checked ? "delete" : "add"](job.id);
      app.redraw();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, disabled: !jobs.length, onchange });
  }

  function nothing(query) {
    if (query.search || query.user || query.queue || query.page) {
      return empty("No job matches", h("a", { href: href("jobs", null, { state: "all" }) }, "Show all jobs"));
    }
    const state = stateOf(query);
    return empty(state === "all" ? "No jobs yet" : `No ${state} jobs`, h("a", { href: href("submit") }, "Submit one"), " here, or with qyard submit.");
  }

  return {
    load({ query }) {
      const state = stateOf(query);
      return get("jobs", {
        state: STATES.get(state).join(","),
        search: query.search,
        user: query.user,
        queue: query.queue,
        order: ["active", "running", "pending"].includes(state) ? "oldest" : "newest",
        limit: PAGE_SIZE,
        offset: (pageNumber(query) - 1) * PAGE_SIZE,
      });
    },

    loaded: () => queues ?? loadQueues(),

    view({ jobs, total }, { query }) {
      const own = (some) => some.filter((job) => mayControl(job, app.me));
      const chosen = jobs.filter((job) => selected.has(job.id));
      const first = [checkbox("Select all on this page", own(jobs)), (job) => checkbox(`Select job ${job.id}`, own([job])), "tick"];
      const finished = () => {
        selected.clear();
        app.refresh();
      };
      return [
        heading("Jobs", h(".actions", h("span.label", `${chosen.length} selected`), actionButtons(chosen, finished))),
        filters(query),
        h(
          "section.card",
          jobs.length ? jobTable("Jobs", jobs, { first }) : nothing(query),
          total > 0 && pager(pageNumber(query), PAGE_SIZE, total, total === 1 ? "job" : "jobs"),
        ),
      ];
    },
  };
}
