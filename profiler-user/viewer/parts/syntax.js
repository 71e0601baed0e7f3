// Syntax colour for the C family, Rust and Go. One small lexer serves them all.

const KEYWORDS = new Set(
  `as async auto await bool break case catch chan char class const constexpr continue crate default defer delete do
   double dyn else enum extern false float fn for friend func go goto if impl import in inline int interface let long
   loop match mod move mut namespace new noexcept nullptr operator package private protected pub public range ref
   register return select self Self short signed sizeof static struct super switch template this throw trait true try
   type typedef typename union unsafe unsigned use using var virtual void volatile where while`.split(/\s+/),
);

const TOKEN = new RegExp(
  [
    /(?<comment>\/\/.*|\/\*[\s\S]*?(?:\*\/|(?![\s\S])))/,
    // A quote that is not closed at once starts one of Rust's lifetimes.
    /(?<string>"(?:[^"\\\n]|\\[\s\S])*"?|'(?:[^'\\\n]|\\.[^'\n]{0,8})')/,
    /(?<literal>\b\d[\w.]*)/,
    /(?<keyword>^[ ]*#[ ]*[a-z]+)/,
    /(?<word>[A-Za-z_]\w*)(?=(?<call>!?\()?)/,
  ]
    .map((part) => part.source)
    .join("|"),
  "gm",
);

/** @typedef {[text: string, kind: string][]} Tokens */

/**
 * Splits a text into lines, and each line into pieces that together make up its whole text.
 * @param {string} text
 * @returns {Tokens[]}
 */
export function tokenize(text) {
  /** @type {Tokens[]} */
  const lines = [[]];
  const add = (/** @type {string} */ piece, /** @type {string} */ kind) => {
    for (const [index, part] of piece.split("\n").entries()) {
      if (index > 0) lines.push([]);
      if (part) lines[lines.length - 1].push([part, kind]);
    }
  };
  let position = 0;
  for (const match of text.matchAll(TOKEN)) {
    const kind = kindOf(match.groups ?? {});
    if (kind) {
      add(text.slice(position, match.index), "");
      add(match[0], kind);
      position = match.index + match[0].length;
    }
  }
  add(text.slice(position), "");
  return lines;
}

/**
 * Returns the class of a token, or `undefined` for a word that gets no colour.
 * @param {Record<string, string>} groups the groups of `TOKEN` that matched
 */
function kindOf(groups) {
  if (KEYWORDS.has(groups.word)) return "keyword";
  return ["comment", "string", "literal", "keyword", "call"].find((name) => groups[name]);
}
