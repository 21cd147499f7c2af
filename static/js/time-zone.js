// Tells the server the browser's time zone, for the pages that group or filter by day.
const COOKIE_MAX_AGE_SECONDS = 365 * 86400;

const { timeZone } = Intl.DateTimeFormat().resolvedOptions();
const cookie = `time_zone=${timeZone}`;
const hasCookie = () => document.cookie.split("; ").includes(cookie);

if (!hasCookie()) {
  document.cookie = `${cookie}; path=${document.body.dataset.root}; max-age=${COOKIE_MAX_AGE_SECONDS}; samesite=lax`;
  // Reload only if the cookie was stored, so that a browser that rejects it does not loop.
  if (hasCookie() && document.querySelector("[data-time-zone]").dataset.timeZone !== timeZone) location.reload();
}
