// Writes each time in the reader's own zone. A full time carries its offset, so it can be pasted into a filter.

// A reader's clock may be wrong, so "in 4 min" counts from the server's.
const clockSkew = Number(document.documentElement.dataset.now) - Date.now();
const UNITS = [["day", 86400], ["hour", 3600], ["minute", 60], ["second", 1]];
const relativeTime = new Intl.RelativeTimeFormat("en");

function writtenTimes(at) {
  const offset = -at.getTimezoneOffset();
  const local = new Date(at.getTime() + offset * 60000).toISOString();
  const zone = `${offset < 0 ? "-" : "+"}${new Date(Math.abs(offset) * 60000).toISOString().slice(11, 16)}`;
  const seconds = (at - Date.now() - clockSkew) / 1000;
  const [unit, size] = UNITS.find(([, size]) => Math.abs(seconds) >= 2 * size) ?? UNITS.at(-1);
  return {
    date: `${local.slice(0, 10)} ${local.slice(11, 19)} ${offset ? zone : "UTC"}`,
    clock: local.slice(11, 19),
    relative: relativeTime.format(Math.trunc(seconds / size), unit),
  };
}

function writeTimes(selector) {
  for (const time of document.querySelectorAll(selector)) {
    const written = writtenTimes(new Date(time.dateTime));
    if (time.textContent !== written[time.dataset.show]) time.textContent = written[time.dataset.show];
    time.title = written.date;
  }
}

writeTimes("time[data-show]");
document.addEventListener("live:after", () => writeTimes("time[data-show]"));
setInterval(() => writeTimes("time[data-show=relative]"), 1000);
