// What the upload form checks about its files before it sends them, or relies on their preview.

const GRAPH = /\.onnx$/i;
const CHECKPOINT = /\.(onnx|safetensors|pt|pth|th|ckpt|tar|pkl)$/i;

export function refuse(message) {
  throw { fields: { file: message } };
}

// Which file goes in which field of the request.
export function byField(files, limit) {
  if (files.reduce((sum, each) => sum + each.size, 0) > limit) refuse("That is over the size limit.");
  if (files.length < 2) return files.length ? { file: files[0] } : {};
  const file = files.find((each) => GRAPH.test(each.name));
  const companion = files.find((each) => !CHECKPOINT.test(each.name));
  if (files.length > 2 || !file || !companion) refuse("Choose one checkpoint, or an .onnx graph and its weights file.");
  return { file, companion };
}

// A browser refuses to read a file that was written to after it was chosen.
export async function requireUnchanged(files) {
  for (const each of files) {
    const changed = () => refuse(`${each.name} has changed or moved since you chose it. Choose it again.`);
    await each.slice(0, 1).arrayBuffer().catch(changed);
  }
}
