// Figures as text. What can't be known is a question mark, never 0.

export const UNKNOWN = "?";

const formatter = (options) => {
  const format = new Intl.NumberFormat("en", options);
  return (value) => (value == null ? UNKNOWN : format.format(value));
};

export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const rate = formatter({ minimumFractionDigits: 1, maximumFractionDigits: 1 });
const whole = formatter({ maximumFractionDigits: 0 });

export const count = (value) => (value >= 1e7 ? compact(value) : whole(value));
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (value) => (value == null ? UNKNOWN : `${whole(value)}%`);
export const change = (value) => (value == null ? "" : `${value > 0 ? "+" : ""}${count(value)}`);

// As `percent` in runs/verdict.py: only all is 100%, and only none is 0%.
export function share(value) {
  if (value > 0 && value < 0.001) return "<0.1%";
  return value > 0.999 && value < 1 ? ">99.9%" : `${Number((value * 100).toFixed(1))}%`;
}

// As `short_id` in names.py.
export const shortId = (job) => (/^[0-9a-f]{32}$/.test(job) ? job.slice(0, 8) : job.slice(-8));

export function size(bytes) {
  if (bytes == null) return UNKNOWN;
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(units.length - 1, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${Number((bytes / 1000 ** power).toPrecision(3))} ${units[power]}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(0, Math.round(seconds))} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86400)} days`;
}

export const clock = (time, withSeconds) =>
  new Date(time * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);

const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });
export const day = (time) => DAY.format(time * 1000);
export const dayAndTime = (time) => `${day(time)} ${clock(time)}`;
export const ZONE = DAY.resolvedOptions().timeZone;

// The moments in fleet's sentences, as `_clock` in findings/crawl.py writes them, by the reader's clock.
export const withLocalTimes = (text) =>
  text.replace(/(\d{4}-\d\d-\d\d) (\d\d:\d\d:\d\d) ([+-]\d\d)(\d\d)/g, (written, date, time, hours, minutes) => {
    const moment = Date.parse(`${date}T${time}${hours}:${minutes}`) / 1000;
    if (Number.isNaN(moment)) return written;
    return `${day(moment) === day(Date.now() / 1000) ? "" : `${day(moment)} `}${clock(moment, true)}`;
  });
