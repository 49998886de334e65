// The page at /. Whatever a model says goes in through textContent, and so stays text.
#pragma once

namespace qwren::tools {

constexpr const char* page_headers =
    "Content-Security-Policy: default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'none'\r\n";

constexpr const char* page = R"html(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>qwren</title>
<link rel="icon" href="data:,">
<style>
  :root { color-scheme: light dark; font: 16px/1.5 system-ui, sans-serif }
  body { max-width: 44rem; margin: 2rem auto; padding: 0 1rem }
  form { display: flex; gap: .5rem; margin: .75rem 0 }
  input, button, select { font: inherit; padding: .4rem .7rem }
  form input { flex: 1; min-width: 0 }
  #drop { display: block; border: 2px dashed gray; border-radius: .5rem; padding: 1rem; text-align: center }
  #frame { position: relative; width: fit-content; margin: auto }
  #frame img { display: block; max-width: 100%; max-height: 60vh }
  #marks div { position: absolute; outline: 2px solid crimson; min-width: 4px; min-height: 4px }
  #marks span { position: absolute; bottom: 100%; left: -2px; background: crimson; color: white; font-size: .75rem;
                padding: 0 .25rem; white-space: nowrap }
  pre { white-space: pre-wrap; overflow-wrap: anywhere }
  #status { color: crimson }
</style>
<h1>qwren</h1>
<form id="login" style="display: none">
  <input id="key" type="password" aria-label="API key" placeholder="API key"><button>Connect</button>
</form>
<section id="seeing" hidden>
  <h2>Ask about an image</h2>
  <label id="drop">
    <div id="frame"><img id="picture" alt=""><div id="marks"></div></div>
    Drop an image here, or <input id="file" type="file" accept="image/jpeg,image/png,image/bmp">
  </label>
  <form id="ask"><input id="question" aria-label="Question" value="What is the total?"><button>Ask</button></form>
  <pre id="answer" aria-live="polite"></pre>
</section>
<section id="speaking" hidden>
  <h2>Hear a text</h2>
  <form id="speak">
    <input id="words" aria-label="Text" placeholder="Something to say" required>
    <select id="voice" aria-label="Voice"></select><button>Speak</button>
  </form>
  <p id="spoken"></p>
</section>
<p id="status" role="alert"></p>
<script>
const $ = id => document.getElementById(id);
const running = {};
let sound;

async function call(path, body) {
  running[path]?.abort();
  const reply = await fetch(path, {
    method: body ? "POST" : "GET", body: body && JSON.stringify(body), signal: (running[path] = new AbortController).signal,
    headers: {"Content-Type": "application/json", Authorization: "Bearer " + $("key").value}});
  $("login").style.display = reply.status == 401 ? "" : "none";
  if (!reply.ok) throw new Error((await reply.json()).error.message);
  return reply;
}

async function* pieces(stream) {
  const reader = stream.getReader();
  for (let piece; !(piece = await reader.read()).done;) yield piece.value;
}

const guarded = action => async event => {
  event?.preventDefault();
  $("status").textContent = "";
  try {
    await action(event);
  } catch (error) {
    if (error.name != "AbortError") $("status").textContent = error.message;
  }
};

function show(file) {
  const reader = new FileReader;
  reader.onload = () => { $("picture").src = reader.result; $("marks").replaceChildren(); };
  if (file) reader.readAsDataURL(file);
}

function mark({label, box, point}) {
  const [left, top, right, bottom] = box ?? [...point, ...point];
  const across = x => 100 * x / $("picture").naturalWidth + "%", down = y => 100 * y / $("picture").naturalHeight + "%";
  const frame = $("marks").appendChild(document.createElement("div"));
  Object.assign(frame.style, {left: across(left), top: down(top), width: across(right - left), height: down(bottom - top)});
  if (label) frame.appendChild(document.createElement("span")).textContent = label;
}

async function ask() {
  const image = $("picture").src ? [{type: "image_url", image_url: {url: $("picture").src}}] : [];
  $("answer").textContent = "\u2026";
  $("marks").replaceChildren();
  const content = [...image, {type: "text", text: $("question").value}];
  const reply = await call("v1/chat/completions", {stream: true, messages: [{role: "user", content}]});
  let text = "", unread = "";
  for await (const piece of pieces(reply.body.pipeThrough(new TextDecoderStream))) {
    const events = (unread + piece).split("\n\n");
    unread = events.pop();
    for (const event of events.filter(event => event != "data: [DONE]")) {
      const {error, choices: [choice] = []} = JSON.parse(event.slice(6));
      if (error) throw new Error(error.message);
      $("answer").textContent = text += choice.delta.content ?? "";
      [...choice.boxes ?? [], ...choice.points ?? []].forEach(mark);
      if (choice.incomplete) throw new Error("The answer was cut: " + choice.incomplete);
    }
  }
}

async function speak() {
  sound?.close();
  const context = sound = new AudioContext({sampleRate: 24000});
  const reply = await call("v1/audio/speech", {input: $("words").value, voice: $("voice").value, response_format: "pcm"});
  let end = 0, seconds = 0, unread = [];
  for await (const piece of pieces(reply.body)) {
    const bytes = Uint8Array.from([...unread, ...piece]), samples = new Int16Array(bytes.buffer, 0, bytes.length >> 1);
    unread = bytes.slice(2 * samples.length);
    if (!samples.length) continue;
    const buffer = context.createBuffer(1, samples.length, 24000), source = new AudioBufferSourceNode(context, {buffer});
    buffer.copyToChannel(Float32Array.from(samples, sample => sample / 32768), 0);
    source.connect(context.destination);
    source.start(end = end > context.currentTime ? end : context.currentTime + 0.1);
    end += buffer.duration;
    $("spoken").textContent = (seconds += buffer.duration).toFixed(1) + " s of speech";
  }
}

async function connect() {
  const {data} = await (await call("v1/models")).json(), speaker = data.find(model => model.voices);
  $("seeing").hidden = data.every(model => model.voices);
  $("speaking").hidden = !speaker;
  $("voice").replaceChildren(...(speaker?.voices ?? []).map(name => new Option(name)));
}

$("file").onchange = event => show(event.target.files[0]);
ondragover = event => event.preventDefault();
ondrop = guarded(event => show(event.dataTransfer.files[0]));
$("ask").onsubmit = guarded(ask);
$("speak").onsubmit = guarded(speak);
($("login").onsubmit = guarded(connect))();
</script>
)html";

}  // namespace qwren::tools
