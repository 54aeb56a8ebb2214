// Times, sizes and values as text.

const [MINUTE, HOUR, DAY] = [60, 3600, 86400];

/** Seconds since the epoch, from those or from ISO 8601. */
export const seconds = (time) => (typeof time === "string" ? Date.parse(time) / 1000 : time);

let clockOffset = 0;

/** The server's time: a browser whose clock is wrong would otherwise show wrong durations. */
export const now = () => Date.now() / 1000 + clockOffset;

export function setClock(httpDate) {
  const offset = (Date.parse(httpDate) - Date.now()) / 1000;
  clockOffset = Math.abs(offset) > 5 ? offset : 0; // The header is only good to a second or two.
}

export function span(length) {
  if (length < 0.9995) return `${Math.max(0, Math.round(length * 1000))}ms`;
  if (length < 59.95) return `${+length.toFixed(1)}s`;
  const whole = Math.round(length);
  const inTwoUnits = (size, unit, smallSize, smallUnit) => {
    const rest = Math.floor((whole % size) / smallSize);
    return `${Math.floor(whole / size)}${unit}${rest ? ` ${rest}${smallUnit}` : ""}`;
  };
  if (whole < HOUR) return inTwoUnits(MINUTE, "m", 1, "s");
  return whole < DAY ? inTwoUnits(HOUR, "h", MINUTE, "m") : inTwoUnits(DAY, "d", HOUR, "h");
}

export const elapsed = (start, end) => (start ? span((seconds(end) ?? now()) - seconds(start)) : "");

export const dateTime = (time) =>
  new Date(seconds(time) * 1000).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

export function relative(time) {
  const ahead = seconds(time) - now();
  const units = { day: DAY, hour: HOUR, minute: MINUTE };
  const [unit, size] = Object.entries(units).find(([, size]) => Math.abs(ahead) >= size) ?? [];
  if (!unit) return ahead > 1 ? "within a minute" : "just now";
  return new Intl.RelativeTimeFormat("en").format(Math.trunc(ahead / size), unit);
}

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(size || 1) / 10));
  return `${+(size / 1024 ** power).toFixed(1)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export const number = (value) => value.toLocaleString("en", { maximumFractionDigits: 2 });

export const count = (amount, noun) => `${number(amount)} ${noun}${amount === 1 ? "" : "s"}`;

export const asText = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

export const shorten = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
