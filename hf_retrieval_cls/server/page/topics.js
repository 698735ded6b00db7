// Topics: groups of texts that may be a class that the model lacks.

import { api } from "./api.js";
import { button, counted, el, empty, loader, named, userText } from "./dom.js";
import { noInbox, stillReading } from "./inbox.js";
import { edit, model } from "./model.js";

// By row, so that they stay unticked while the groups change.
const strays = new Set();

export function topicsScreen() {
  const element = el("div.stack");
  const refresh = loader(element, "Looking for new topics…", async () => {
    if (!model.inbox) return noInbox();
    const inbox = await api("GET", "inbox?limit=0");
    if (!inbox.next) return stillReading(inbox, refresh);
    const { topics } = await api("GET", "inbox/topics");
    if (!topics.length)
      return empty("No new topic", el("p", "No group of texts is nearer to itself than to the examples."));
    const about =
      "These texts are like each other and unlike the examples. A group may be a new class, or a new way to ask for an old one.";
    const names = el(
      "datalist",
      { id: "classes" },
      model.classes.map((one) => el("option", { value: one.label })),
    );
    return [el("p.muted", about), names, topics.map(group)];
  });
  return { element, refresh };
}

function group(topic, index) {
  const ticked = () => topic.rows.filter((row) => !strays.has(row));
  const name = el("input", {
    placeholder: "A new class, or an old one",
    "aria-label": "Class name",
    autocomplete: "off",
  });
  name.setAttribute("list", "classes");
  const make = button("button.primary", "", () => {
    const labels = [name.value.trim()];
    return edit(
      "POST",
      "inbox/labels",
      { rows: ticked(), labels },
      `Saved ${counted(ticked().length, "text")} as ${named(labels)}.`,
    );
  });

  function update() {
    make.textContent = `Add ${counted(ticked().length, "text")}`;
    make.disabled = !name.value.trim() || !ticked().length;
  }

  function member(item) {
    const box = el("input", { type: "checkbox", checked: !strays.has(item.row), disabled: Boolean(model.read_only) });
    box.onchange = () => {
      box.checked ? strays.delete(item.row) : strays.add(item.row);
      update();
    };
    return el("li", el("label.ticked", box, el("span.clamped", userText(item.text, item.text_pair))));
  }

  name.oninput = update;
  name.onkeydown = (event) => event.key === "Enter" && make.click();
  update();
  return el(
    "details.card",
    { open: index === 0 },
    el(
      "summary",
      el("b.text", topic.words.join(", ") || topic.texts[0].slice(0, 60)),
      " ",
      el("span.muted", counted(topic.size, "text")),
    ),
    el("p.muted.small", "The most typical come first. Untick those that do not belong."),
    el("ul.rows.scrolling", topic.members.map(member)),
    !model.read_only && el("div.actions", name, make),
  );
}
