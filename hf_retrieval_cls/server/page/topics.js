// Topics: groups of tickets that may be a class that the model lacks.

import { button } from "./actions.js";
import { read } from "./api.js";
import { counted, el, empty, listedText, named, number, quoted } from "./dom.js";
import { edit } from "./edits.js";
import { noInbox, stillReading } from "./inbox.js";
import { model } from "./model.js";
import { classNames, confirmedName } from "./picker.js";
import { keyed } from "./places.js";
import { screenOf, view } from "./views.js";

// Only tickets that the person can see are ever added.
const MOST_MEMBERS = 50;
const READING_MS = 500;
// These outlast a redrawing. Strays are by their text's digest, and the rest by a group's most typical text.
const strays = new Set();
const typedNames = new Map();
const opened = new Map();
// By a member that has been added, the strays that were left out beside it. They go for as long as it is added.
const leftOut = new Map();

export function topicsScreen() {
  let hasGroups = false;

  async function fetchTopics(signal) {
    if (!model.inbox) return {};
    const inbox = await read("inbox", { signal });
    if (!inbox.is_ready) return (topics.later(READING_MS), { inbox });
    // The groups stay as they are while the person works on them.
    const found = await read(`inbox/topics?members=${MOST_MEMBERS}&quick=${hasGroups}`, { signal });
    hasGroups = true;
    return { ...found, topics: found.topics.map(withoutLeftOut).filter((topic) => topic.members.length) };
  }

  const topics = view("Looking for new topics…", fetchTopics, draw);
  return screenOf(topics.element, [topics]);
}

function withoutLeftOut(topic) {
  const present = new Set(topic.members.map((member) => member.digest));
  const gone = new Set([...leftOut].flatMap(([added, others]) => (present.has(added) ? [] : others)));
  const members = topic.members.filter((member) => !gone.has(member.digest));
  return { ...topic, members, size: topic.size - (topic.members.length - members.length) };
}

function draw({ inbox, topics, seen }) {
  if (inbox) return stillReading(inbox);
  if (!topics) return noInbox();
  if (!topics.length)
    return empty("No new topic", el("p", "No group of tickets is nearer to itself than to the examples."));
  const about =
    "These tickets are like each other and unlike the examples. A group may be a new class, or a new way to ask for an old one.";
  const names = el(
    "datalist",
    { id: "classes" },
    classNames().map((value) => el("option", { value })),
  );
  return [
    el("p.muted", about),
    names,
    topics.map((topic, index) => keyed(topic.texts[0], topic, group(topic, index, seen))),
  ];
}

function group(topic, index, seen) {
  const [key] = topic.texts;
  const copies = [...Map.groupBy(topic.members, (member) => member.digest).values()];
  const ticked = () => copies.map(([first]) => first).filter((member) => !strays.has(member.digest));
  const name = el("input", {
    placeholder: "A new class, or an old one",
    "aria-label": "Class name",
    autocomplete: "off",
  });
  name.setAttribute("list", "classes");
  name.value = typedNames.get(key) ?? "";

  async function add() {
    const members = ticked();
    const label = await confirmedName(name.value.trim());
    if (!label) return;
    const body = { rows: members.map((one) => one.row), digests: members.map((one) => one.digest), labels: [label] };
    const words = `Saved ${counted(members.length, "text")} as ${named([label])}`;
    const unticked = topic.members.map((member) => member.digest).filter((digest) => strays.has(digest));
    leftOut.set(members[0].digest, unticked);
    await edit("POST", "inbox/labels", body, { seen, words });
  }

  const make = button("button.primary", "", add);

  function update() {
    typedNames.set(key, name.value);
    make.textContent = `Add ${counted(ticked().length, "text")}`;
    make.disabled = !name.value.trim() || !ticked().length;
  }

  function member([item, ...others]) {
    const properties = { type: "checkbox", checked: !strays.has(item.digest), disabled: Boolean(model.read_only) };
    const box = el("input", { ...properties, "aria-label": item.text.slice(0, 200) });
    box.onchange = () => {
      if (box.checked) strays.delete(item.digest);
      else strays.add(item.digest);
      update();
    };
    const times = others.length > 0 && el("span.chip.none", `${others.length + 1} times`);
    return el("li.ticked", box, listedText(item.text, item.text_pair), times);
  }

  name.oninput = update;
  name.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault(); // or the same press would answer the dialog that this may open
    make.click();
  };
  update();
  const words = topic.words.length > 0 && `Telling words: ${topic.words.join(", ")}. `;
  const shown =
    topic.size > topic.members.length
      ? `These are the ${number(topic.members.length)} most typical.`
      : "The most typical come first.";
  const details = el(
    "details.card",
    { open: opened.get(key) ?? index === 0, ontoggle: () => opened.set(key, details.open) },
    el(
      "summary",
      el("b.text", quoted(topic.members[0].text, 70)),
      " ",
      el("span.muted", counted(topic.size, "ticket")),
    ),
    el("p.muted.small.text", words, shown, " Untick those that do not belong."),
    el("ul.rows.scrolling", { tabIndex: 0, "aria-label": "Its tickets" }, copies.map(member)),
    !model.read_only && el("div.actions", name, make),
  );
  return details;
}
