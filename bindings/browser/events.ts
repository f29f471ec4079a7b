// The service's streams of events. They come over WebSockets, since a browser allows only six other connections to one address.

import { type Query, type Service, errorIn } from "./service.js";

export interface ServerEvent {
  name: string;
  data: string;
}

/** The service says something every 15 seconds, so one that is silent for this long hangs. */
const SILENCE_MS = 38_000;
const PROBE_MS = 2000;

/** The messages of a WebSocket, until it closes or the signal is aborted. */
function messagesOf(socket: WebSocket, signal: AbortSignal): ReadableStreamDefaultReader<string | ArrayBuffer> {
  socket.binaryType = "arraybuffer";
  let timer: ReturnType<typeof setTimeout>;
  let end = () => {};
  const release = () => {
    clearTimeout(timer);
    signal.removeEventListener("abort", end);
    socket.onmessage = socket.onclose = socket.onerror = null;
    socket.close();
  };
  const stream = new ReadableStream<string | ArrayBuffer>({
    start(messages) {
      end = () => {
        release();
        messages.close();
      };
      timer = setTimeout(end, SILENCE_MS);
      socket.onmessage = ({ data }) => {
        clearTimeout(timer);
        timer = setTimeout(end, SILENCE_MS);
        messages.enqueue(data);
      };
      socket.onclose = socket.onerror = end;
      signal.addEventListener("abort", end);
    },
    cancel: release,
  });
  return stream.getReader();
}

/** The service sends each field of an event on one line. A comment has no fields. */
function eventIn(block: string): ServerEvent | undefined {
  const field = (start: string) => block.split("\n").find((line) => line.startsWith(start))?.slice(start.length);
  const [name, data] = [field("event: "), field("data: ")];
  return name && data ? { name, data } : undefined;
}

/** The events of a route. It ends only when the signal is aborted, and otherwise throws why it cannot go on. */
export async function* eventsOf(service: Service, path: string, query: Query, signal: AbortSignal): AsyncGenerator<ServerEvent> {
  if (signal.aborted) return;
  const socket = new WebSocket(service.url(path, query).replace(/^http/, "ws"), ["leaflog", `bearer.${service.token}`]);
  const messages = messagesOf(socket, signal);
  const decoder = new TextDecoder();
  let unfinished = "";
  try {
    const status = (await messages.read()).value;
    for (let message = await messages.read(); !message.done && !signal.aborted; message = await messages.read()) {
      const text = decoder.decode(message.value as ArrayBuffer, { stream: true });
      unfinished += text;
      if (status !== "200" || !text.includes("\n")) continue;
      const blocks = unfinished.split("\n\n");
      unfinished = blocks.pop() as string;
      yield* blocks.flatMap((block) => eventIn(block) ?? []);
    }
    if (signal.aborted) return;
    if (status !== "200" && unfinished) throw errorIn(unfinished);
    // A stream is also cut when its token is revoked, which only another request can show.
    if (status === "200") await service.request("/v1/sort-key", {}, { signal: AbortSignal.timeout(PROBE_MS) });
    throw service.offline();
  } finally {
    await messages.cancel();
  }
}
