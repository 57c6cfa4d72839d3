// The inverse of packing.py.

function unpackArray(bytes, { at, length, width, planes }) {
  const values = new Int32Array(length);
  for (let i = 0; i < length; i++) {
    let zigzag = 0;
    for (let plane = 0; plane < planes; plane++)
      zigzag |= bytes[at + plane * length + i] << (8 * plane);
    values[i] = (i < width ? 0 : values[i - width]) + ((zigzag >>> 1) ^ -(zigzag & 1));
  }
  return values;
}

export async function unpack(text) {
  const deflated = atob(text);
  const input = new Uint8Array(deflated.length).map((_, i) => deflated.charCodeAt(i));
  const stream = new Blob([input]).stream().pipeThrough(new DecompressionStream("deflate"));
  const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
  const end = bytes.indexOf(0);
  const arrays = bytes.subarray(end + 1);
  const revive = (_, value) => (value?.planes ? unpackArray(arrays, value) : value);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)), revive);
}
