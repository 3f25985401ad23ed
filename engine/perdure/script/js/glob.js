// `perdure.glob`: git's globs, with braces.

const GLOB_PART = /\\[^]|(?<=^|[/{,])\*\*(?:\/|(?=$|[,}]))|\[[!^]?\]?[^\]]*\]|[^]/gu
const GLOB_MEANINGS = { __proto__: null, '**/': '(?:[^/]+/)*', '**': '.*', '*': '[^/]*', '?': '[^/]' }
const literally = text => text.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&')

function globSource(glob) {
  const bad = why => coded(new SyntaxError(`The glob ${stringify(glob)} ${why}.`), 'invalid_option')
  if (typeof glob !== 'string' || !glob) throw bad('is not text, or is empty')
  if (glob.startsWith('/')) throw bad('is absolute. Give it from the workspace')
  let [source, depth] = ['', 0]
  for (const [part] of glob.replace(/^(\.\/)+|\/+$/g, '').replace(/^\.?$/, '**').matchAll(GLOB_PART)) {
    if (part === '[' || (part === '}' && !depth)) throw bad(`has a lone ${part}. For that character itself, write \\${part}`)
    depth += (part === '{') - (part === '}')
    if (part === '{') source += '(?:'
    else if (part === '}') source += ')'
    else if (part === ',' && depth) source += '|'
    else if (part.startsWith('[')) source += `(?!/)[${part.slice(1, -1).replace(/[\\[\]]/g, '\\$&').replace(/^!/, '^')}]`
    else source += GLOB_MEANINGS[part] ?? literally(part.replace(/^\\(?=[^])/, ''))
  }
  if (depth) throw bad('has a lone {. For that character itself, write \\{')
  // As in git, a plain path also stands for everything below it.
  source = /[*?[]/.test(glob) ? source : `${source}(?:/.*)?`
  try {
    return new RegExp(source, 'su').source
  } catch {
    throw bad('has a range that runs backwards')
  }
}

function globMatcher(globs) {
  const pattern = new RegExp(`^(?:${[globs].flat().map(globSource).join('|') || '(?!)'})$`, 'su')
  return path => pattern.test(path)
}
