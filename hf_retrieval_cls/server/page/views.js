// A part of a screen that shows what the server says, and keeps up with it.

import { busy, el, failed, fill } from "./dom.js";
import { redraw } from "./places.js";

// After a control has changed unasked, presses are refused for so long. They were meant for what was there.
const SETTLING_MS = 500;
const RETRY_MS = 2000;
const HELD_MS = 1000;

/**
 * `load(signal)` gets the data, and `draw(data)` gives its elements. The `refresh(cause)` that is returned has the
 * cause "own" after this person's action, and "others" when it only follows. Then it redraws only where the
 * `signature` has changed, no sooner than `restMs(data)` after the last time, and a failure leaves what is there.
 */
export function view(waiting, load, draw, { restMs = () => 0, signature = withoutVersion, alwaysSettles } = {}) {
  const element = el("div.stack");
  let controller;
  let drawn; // the signature of what is shown
  let last;
  let followAt = 0;
  let isBehind = false; // something has changed while it was loading
  let timer;

  async function refresh(cause = "own") {
    const isFollowing = cause === "others" && drawn !== undefined;
    if (cause === "others" && controller) return void (isBehind = true);
    if (cause === "others" && Date.now() < followAt) return later(followAt - Date.now());
    stop();
    const { signal } = (controller = new AbortController());
    if (drawn === undefined && !element.firstChild) fill(element, busy(waiting));
    if (!isFollowing) element.ariaBusy = "true";
    try {
      const data = await load(signal);
      followAt = Date.now() + restMs(data);
      if (!signal.aborted && !(isFollowing && signature(data) === drawn))
        show(data, { isFollowing, isUnasked: isFollowing && alwaysSettles });
    } catch (error) {
      if (!signal.aborted && !isFollowing) fail(error);
    }
    if (signal.aborted) return;
    controller = null;
    if (isBehind) later(0);
  }

  function show(data, { isFollowing = false, isUnasked = false } = {}) {
    const outcome = redraw(element, () => draw(data), isFollowing);
    drawn = outcome === "held" ? null : signature(data);
    last = data;
    if (outcome === "held") later(HELD_MS);
    element.ariaBusy = isUnasked || outcome === "changed" ? "true" : null;
    if (element.ariaBusy) setTimeout(() => last === data && (element.ariaBusy = null), SETTLING_MS);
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
    isBehind = false;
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
