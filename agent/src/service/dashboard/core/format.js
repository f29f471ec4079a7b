// Numbers, sizes and times in words.

/** @param {number} number */
export const digits = (number) => number.toLocaleString("en");

/**
 * @param {number} number
 * @param {string} one
 * @param {string} [many]
 */
export const count = (number, one, many = `${one}s`) => `${digits(number)} ${number === 1 ? one : many}`;

/** @param {{name: string}[]} machines */
export const names = (machines) => new Intl.ListFormat("en").format(machines.map((machine) => machine.name));

/** @param {number} bytes */
export function size(bytes) {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(1, bytes)) / 3));
  return `${(bytes / 1000 ** power).toFixed(power ? 1 : 0)}\u00a0${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** @type {[Intl.RelativeTimeFormatUnit, number][]} */
const SECONDS_IN = [["year", 31557600], ["month", 2629800], ["day", 86400], ["hour", 3600], ["minute", 60]];
const relative = new Intl.RelativeTimeFormat("en");

/** A moment as "5 minutes ago". @param {string} time */
export function ago(time) {
  const seconds = (Date.parse(time) - Date.now()) / 1000;
  const unit = SECONDS_IN.find(([, length]) => Math.abs(seconds) >= length);
  return unit ? relative.format(Math.trunc(seconds / unit[1]), unit[0]) : "just now";
}

const dateAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** A moment by the reader's own clock. @param {string | number} time */
export const exactly = (time) => dateAndTime.format(new Date(time));
