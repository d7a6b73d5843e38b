// Text from the user or the server only ever enters the page through `textContent`, `value` or a text node.

const PAUSE_MS = 250; // In typing, before a request is sent.
const ALTERNATIVES = 3; // One less than the usual beam, so they cost nothing.
const ALTERNATIVES_UP_TO = 300; // Characters.

const $ = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

let languages = [];
let settings = {};
let detected = null;
let timer, textRequest, fileRequest;

async function call(path, options) {
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  const reply = await response.json().catch(() => ({}));
  options?.signal?.throwIfAborted();
  if (!response.ok) throw new Error(reply.error ?? `The server answered with status ${response.status}.`);
  return reply;
}

function choices() {
  const rows = [...$("terms").children].map((row) => [...row.querySelectorAll("input")].map((each) => each.value.trim()));
  return {
    source: $("source").value,
    target: $("target").value,
    glossary: Object.fromEntries(rows.filter(([term, translation]) => term && translation)),
    warnings: true,
    api_key: $("key").value,
  };
}

// Languages

const language = (code) => languages.find((each) => each.code === code);
const sourceCode = () => ($("source").value === "auto" ? detected : $("source").value);

function offer(select, offered, chosen) {
  const sorted = offered.toSorted((one, other) => one.name.localeCompare(other.name));
  select.replaceChildren(...sorted.map((each) => new Option(each.name, each.code)));
  select.value = (offered.find((each) => each.code === chosen) ?? offered[0])?.code;
}

function offerTargets(chosen = $("target").value) {
  const codes = language($("source").value)?.targets ?? languages.flatMap((each) => each.targets);
  offer($("target"), [...new Set(codes)].map(language), chosen);
}

function swap() {
  const source = sourceCode();
  $("source").value = $("target").value;
  offerTargets(source);
  $("text").value = $("translation").textContent || $("text").value;
  translateSoon(0);
}

// Text

function showWarnings(list, warnings = []) {
  list.replaceChildren(...warnings.map((textContent) => element("li", { textContent })));
}

function showTranslation(text, alternatives) {
  $("translation").textContent = text;
  $("translation").lang = $("alternatives").lang = $("target").value;
  $("copy").hidden = !text;
  $("copy").textContent = "Copy";
  $("others").hidden = !alternatives.length;
  $("alternatives").replaceChildren(
    ...alternatives.map((textContent, at) => {
      const onclick = () => {
        showTranslation(textContent, alternatives.with(at, text));
        $("alternatives").children[at].firstChild.focus();
      };
      const item = element("li");
      item.append(element("button", { textContent, onclick, dir: "auto" }));
      return item;
    }),
  );
}

function show(reply, error = "") {
  detected = reply.detectedLanguage?.language ?? null;
  const auto = $("source").querySelector("[value=auto]");
  if (auto) auto.text = detected ? `${language(detected)?.name ?? detected} (detected)` : "Detect language";
  $("swap").disabled = !language($("target").value)?.targets.includes(sourceCode());
  showTranslation(reply.translatedText ?? "", reply.alternatives ?? []);
  showWarnings($("warnings"), reply.warnings);
  $("error").textContent = error;
  $("result").ariaBusy = "false";
}

async function translate() {
  const q = $("text").value;
  if (!q.trim()) return show({});
  if (settings.keyRequired && !$("key").value) return show({}, "Enter your API key at the top of the page.");
  const alternatives = q.length <= ALTERNATIVES_UP_TO ? Math.min(ALTERNATIVES, settings.maxAlternatives) : 0;
  const { signal } = (textRequest = new AbortController());
  const body = JSON.stringify({ q, alternatives, ...choices() });
  try {
    show(await call("translate", { method: "POST", headers: { "Content-Type": "application/json" }, body, signal }));
  } catch (error) {
    if (!signal.aborted) show({}, error.message);
  }
}

function translateSoon(delay = PAUSE_MS) {
  const length = [...$("text").value].length;
  $("count").textContent = length ? `${length.toLocaleString()} character${length > 1 ? "s" : ""}` : "";
  $("clear").hidden = !length;
  $("result").ariaBusy = "true";
  textRequest?.abort(); // The server then drops its work.
  clearTimeout(timer);
  timer = setTimeout(translate, length ? delay : 0);
}

async function copy() {
  try {
    await navigator.clipboard.writeText($("translation").textContent);
    $("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren($("translation")); // Only secure pages have the clipboard.
    $("copy").textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
}

// Glossary

function addTerm() {
  const row = $("term").content.firstElementChild.cloneNode(true);
  row.querySelector("button").onclick = () => {
    row.remove();
    $("add-term").focus();
    translateSoon(0);
  };
  $("terms").append(row);
  row.querySelector("input").focus();
}

// Files

function showFile(content, className = "", warnings = []) {
  $("file-status").className = className;
  $("file-status").replaceChildren(content);
  showWarnings($("file-warnings"), warnings);
}

async function translateFile(file) {
  if (!file) return;
  fileRequest?.abort();
  const { signal } = (fileRequest = new AbortController());
  const [body, fields] = [new FormData(), choices()];
  for (const [name, value] of Object.entries({ ...fields, glossary: JSON.stringify(fields.glossary), file })) {
    body.set(name, value);
  }
  $("file").value = ""; // So that the same file can be chosen again.
  showFile(`Translating ${file.name}…`);
  try {
    if (file.size > settings.maxFileBytes) throw new Error(`${file.name} is larger than ${fileLimit()}.`);
    const reply = await call("translate_file", { method: "POST", body, signal });
    const href = `download_file/${reply.translatedFileUrl.split("/").at(-1)}`; // Right behind any proxy too.
    const name = file.name.replace(/(?=\.[^.]*$)/, `.${fields.target}`);
    showFile(element("a", { href, download: name, textContent: `Download ${name}` }), "", reply.warnings);
  } catch (error) {
    if (!signal.aborted) showFile(error.message, "notice error");
  }
}

const fileLimit = () => `${(settings.maxFileBytes / 2 ** 20).toLocaleString("en", { maximumSignificantDigits: 2 })} MiB`;

// Start

try {
  [languages, settings] = await Promise.all([call("languages"), call("frontend/settings")]);
  const sources = languages.filter((each) => each.targets.length);
  offer($("source"), sources);
  $("source").prepend(new Option("Detect language", "auto", false, sources.length > 1));
  offerTargets();
  $("key-field").hidden = !settings.keyRequired;
  $("file").accept = settings.supportedFilesFormat.join(",");
  $("formats").textContent = `Text, HTML, Markdown, gettext or subtitles, up to ${fileLimit()}.`;

  $("text").oninput = $("terms").oninput = $("key").oninput = () => translateSoon();
  $("target").onchange = () => translateSoon(0);
  $("source").onchange = () => {
    offerTargets();
    translateSoon(0);
  };
  $("clear").onclick = () => {
    $("text").value = "";
    $("text").focus();
    translateSoon(0);
  };
  $("swap").onclick = swap;
  $("copy").onclick = copy;
  $("add-term").onclick = addTerm;
  $("choose").onclick = () => $("file").click();
  $("file").onchange = () => translateFile($("file").files[0]);
  $("drop").ondragover = $("drop").ondragleave = $("drop").ondrop = (event) => {
    event.preventDefault();
    $("drop").classList.toggle("over", event.type === "dragover");
    if (event.type === "drop") translateFile(event.dataTransfer.files[0]);
  };
  translateSoon(0);
} catch (error) {
  $("error").textContent = error.message;
}
