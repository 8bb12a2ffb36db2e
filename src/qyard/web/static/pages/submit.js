import { get, post } from "../api.js";
import { notify } from "../dialogs.js";
import { h } from "../dom.js";
import { sentence } from "../format.js";
import { href } from "../router.js";
import { heading } from "../widgets.js";

const NUMBERS = ["cpus", "gpus", "nodes"];

function jobFrom(form) {
  const { script, hold, ...texts } = Object.fromEntries(new FormData(form));
  const given = Object.entries(texts).map(([name, text]) => [name, text.trim()]).filter(([, text]) => text);
  const fields = given.map(([name, text]) => [name, NUMBERS.includes(name) ? Number(text) : text]);
  return { script: `${script.trimStart()}\n`, hold: Boolean(hold), ...Object.fromEntries(fields) };
}

function field(label, name, placeholder, { half, ...extra } = {}) {
  return h("label", { class: half && "half" }, label, h("input", { name, placeholder, autocomplete: "off", ...extra }));
}

export function submitPage(app) {
  let [refusal, sending, queues] = ["", false, null];

  async function onsubmit(event) {
    event.preventDefault();
    if (sending) return;
    [refusal, sending] = ["", true];
    app.redraw();
    try {
      const { id, warnings } = await post("jobs", jobFrom(event.target));
      notify([`Submitted job ${id}`, ...warnings].join("; ") + ".", warnings.length > 0);
      location.assign(href("jobs", id));
    } catch (error) {
      const doubt = error.passing ? "; look among the jobs before you try again" : "";
      [refusal, sending] = [error.message + doubt, false];
      app.redraw();
    }
  }

  function onkeydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  }

  return {
    load: async () => (queues ??= (await get("queues")).queues),
    view(all) {
      const open = all.filter((queue) => queue.enabled && !queue.pipe_only && ["batch", "pipe"].includes(queue.kind));
      const script = { name: "script", rows: 10, required: true, autofocus: true, spellcheck: "false", placeholder: "python train.py --epochs 10" };
      const whole = { type: "number", min: 1, step: 1 };
      return [
        heading("Submit a job", h("span.label", "Fields that are left empty take the queue's defaults.")),
        h(
          "form.card.form",
          { onsubmit, onkeydown },
          h("label.whole", "Script", h("textarea", script)),
          field("Name", "name", "script", { half: true }),
          field("Directory", "directory", "your home", { half: true }),
          field("CPUs", "cpus", "", whole),
          field("Memory", "memory", "such as 8G"),
          field("Time limit", "time_limit", "such as 2h30m"),
          field("GPUs", "gpus", "", { type: "number", min: 0, step: "any" }),
          h("label", "Queue", h("select", { name: "queue" }, h("option", { value: "" }, "Default"), open.map((queue) => h("option", queue.name)))),
          field("Account", "account", ""),
          field("Nodes", "nodes", "", whole),
          field("Array", "array", "such as 1-100"),
          refusal && h("p.notice.failed.whole", { role: "alert" }, `${sentence(refusal)}.`),
          h(
            ".filters.whole",
            h("label.check", h("input", { type: "checkbox", name: "hold" }), "Hold it until I release it"),
            h(".actions", h("small", "Ctrl+Enter"), h("button.primary", { "aria-disabled": sending }, "Submit job")),
          ),
        ),
      ];
    },
  };
}
