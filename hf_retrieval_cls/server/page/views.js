// A part of a screen that shows what the server says, and keeps up with it.

import { busy, el, failed, fill } from "./dom.js";

// After someone else's edit has moved things, presses are passed over for so long. They were meant for what was there.
export const SETTLING_MS = 500;
const RETRY_MS = 2000;

/**
 * `load(signal)` gets the data, and `draw(data)` gives its elements. The `refresh(cause)` that is returned
 * has the cause "own" after this person's action, and "others" when it only follows. Then it redraws only what has
 * changed, no sooner than `restMs(data)` after the last time, and a failure leaves what is there. Of calls that overlap, the last one counts.
 * `signature` says what counts as a change, and `settles(old, new)` whether one may have moved a button.
 */
export function view(waiting, load, draw, { restMs = () => 0, signature = withoutVersion, settles = () => true } = {}) {
  const element = el("div.stack");
  let controller;
  let drawn; // the signature of what is shown
  let last;
  let followAt = 0;
  let timer;

  async function refresh(cause = "own") {
    const isFollowing = cause === "others" && drawn !== undefined;
    clearTimeout(timer);
    if (cause === "others" && (controller || Date.now() < followAt)) return later(Math.max(300, followAt - Date.now()));
    controller?.abort();
    const { signal } = (controller = new AbortController());
    if (!element.firstChild) fill(element, busy(waiting));
    if (!isFollowing) element.ariaBusy = "true";
    try {
      const data = await load(signal);
      followAt = Date.now() + restMs(data);
      if (!signal.aborted && !(isFollowing && signature(data) === drawn))
        show(data, isFollowing && settles(last, data));
    } catch (error) {
      if (!signal.aborted && !isFollowing) fail(error);
    }
    if (!signal.aborted) controller = null;
  }

  function show(data, isSettling = false) {
    // The focused button is replaced with the rest, so the keyboard goes on from the one that takes its place.
    const controls = () => [...element.querySelectorAll("button, input")];
    const place = controls().indexOf(document.activeElement);
    drawn = signature(data);
    last = data;
    fill(element, draw(data));
    controls()[place]?.focus({ preventScroll: true });
    element.ariaBusy = isSettling ? "true" : null;
    if (isSettling) setTimeout(() => last === data && (element.ariaBusy = null), SETTLING_MS);
  }

  function fail(error) {
    drawn = undefined;
    element.ariaBusy = null;
    fill(element, failed(error, refresh));
    if (error.kind === "unanswered") later(RETRY_MS);
  }

  /** Follows once more after a while, as for work whose progress is shown. */
  function later(milliseconds) {
    clearTimeout(timer);
    timer = setTimeout(() => element.isConnected && refresh("others"), milliseconds);
  }

  function stop() {
    controller?.abort();
    controller = null;
    clearTimeout(timer);
  }

  return { element, refresh, show, later, stop };
}

const withoutVersion = (data) => JSON.stringify({ ...data, seen: null });

/** A screen of several views, in a layout. */
export function screenOf(element, views, more = {}) {
  return {
    element,
    refresh: (cause) => Promise.all(views.map((one) => one.refresh(cause))),
    stop: () => views.forEach((one) => one.stop()),
    ...more,
  };
}
