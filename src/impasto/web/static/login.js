// A browser that has logged in knows the page's path. If that is of an earlier server, we end here.
const home = localStorage.home;
delete localStorage.home;
if (/^\/[\w-]+\/$/.test(home) && location.pathname === "/" && !location.search) location.replace(home);

// The whole address may be pasted in place of its token.
document.querySelector("form").addEventListener("submit", ({ target }) => {
  target.token.value = target.token.value.split("token=").pop();
});
