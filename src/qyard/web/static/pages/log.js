// The end of a job's output, which grows as the job writes.

import { events, jobPath, queryString } from "../api.js";
import { h } from "../dom.js";
import { sentence, visible } from "../format.js";
import { card, choices, empty } from "../widgets.js";

const FIRST_BYTES = 128 * 1024;
const MOST_CHARACTERS = 512 * 1024;
const DRAW_MS = 100;
const ESCAPE_CODES = /\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\))/g;

/** As a terminal would leave it, without colours: a progress bar shows its last state. */
function plain(text) {
  const line = (each) => visible(each.split("\r").findLast(Boolean) ?? "", "\t");
  return text.replace(ESCAPE_CODES, "").split("\n").map(line).join("\n");
}

export function logPane(app) {
  let log = {};
  let follows = true;
  let drawing = 0;

  function drawSoon() {
    drawing ||= setTimeout(() => {
      drawing = 0;
      app.redraw();
    }, DRAW_MS);
  }

  function take(own, piece) {
    if (piece.offset !== own.end) [own.text, own.cut] = ["", piece.offset > 0];
    [own.text, own.end] = [own.text + piece.text, piece.next_offset];
    if (own.text.length > MOST_CHARACTERS) [own.text, own.cut] = [own.text.slice(-FIRST_BYTES), true];
  }

  async function listen(own, id, stream) {
    const { signal } = (own.reading = new AbortController());
    const path = jobPath(id, "log/stream") + queryString({ stream, offset: own.end ?? -FIRST_BYTES });
    try {
      for await (const [name, data] of events(path, signal)) {
        if (name === "log") take(own, data);
        own.problem = data.error?.message;
        own.done = name === "end";
        drawSoon();
      }
    } catch (error) {
      // Unless it is final, the page's next refresh carries on from where this stopped.
      if (!signal.aborted && error.status) [own.problem, own.done] = [error.message, !error.passing];
      drawSoon();
    }
    own.reading = null;
  }

  return {
    follow(job, stream) {
      const source = `${stream} ${job.started}`;
      if (log.source !== source) {
        log.reading?.abort();
        [log, follows] = [{ source, text: "" }, true];
      }
      if (job.started != null && !log.reading && !log.done) listen(log, job.id, stream);
    },

    pause: () => log.reading?.abort(),

    view(job, stream) {
      const onscroll = ({ target }) => (follows = target.scrollHeight - target.scrollTop - target.clientHeight < 8);
      const apart = job.stderr && job.stderr !== job.stdout;
      const unstarted = job.started == null && (job.ended ? "It never started." : "It has not started.");
      const hint = log.problem ? `${sentence(log.problem)}.` : log.done ? "It wrote nothing." : "Nothing so far.";
      return card(
        "Output",
        apart && choices("Stream", "stream", [["stdout", "stdout"], ["stderr", "stderr"]], stream),
        log.cut && h("p.notice", "This is its end; ", h("code", `qyard logs ${job.id}`), " prints it all."),
        log.text
          ? h("pre.log", { tabindex: 0, role: "region", "aria-label": "Output", onscroll }, plain(log.text))
          : empty("No output", unstarted || hint),
      );
    },

    drawn() {
      const pane = document.querySelector("pre.log");
      if (pane && follows) pane.scrollTop = pane.scrollHeight;
    },
  };
}
