// Opens the session that a clicked notification refers to. It caches nothing.
addEventListener("notificationclick", (event) => {
  const url = event.notification.data;
  event.notification.close();
  event.waitUntil(clients.matchAll().then((tabs) => tabs.find((tab) => tab.url === url)?.focus() ?? clients.openWindow(url)));
});
