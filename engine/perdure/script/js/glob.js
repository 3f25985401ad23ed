// `perdure.glob`: git's globs, with braces.

const MAX_GLOB_CHOICES = 1000
const GLOB_PART = /\\[^]|\[[!^]?\]?(?:\[:\w+:\]|\\[^]|[^\]])*\]|(?<=^|\/)\*{2,}(?:\/|$)|\*+|[^]/gu
const GLOB_CLASSES = {
  __proto__: null, alpha: 'a-zA-Z', digit: '0-9', alnum: 'a-zA-Z0-9', lower: 'a-z', upper: 'A-Z', xdigit: '0-9a-fA-F',
  blank: ' \\t', space: ' \\t-\\r', punct: '!-\\/:-@\\[-`{-~', graph: '!-~', print: ' -~', cntrl: '\\x00-\\x1f\\x7f',
}
const literally = text => text.replace(/[\\^$.*+?()[\]{}|/]/g, '\\$&')
const partsOf = glob => glob.match(GLOB_PART) ?? []

// Returns the globs without braces that `parts` stand for, up to the end or, inside braces, the next `,` or `}`.
function globChoices(parts, bad, isInner) {
  let globs = ['']
  while (parts.length && !(isInner && [',', '}'].includes(parts[0]))) {
    const part = parts.shift()
    if (part === '[' || part === '}') throw bad(`has a lone ${part}. For that character itself, write \\${part}`)
    const choices = part === '{' ? [] : [part]
    for (let end = part === '{' ? ',' : '}'; end !== '}'; end = parts.shift()) {
      if (!end) throw bad('has a lone {. For that character itself, write \\{')
      choices.push(...globChoices(parts, bad, true))
    }
    if (globs.length * choices.length > MAX_GLOB_CHOICES) throw bad(`has more than ${MAX_GLOB_CHOICES} choices in braces`)
    globs = globs.flatMap(glob => choices.map(choice => glob + choice))
  }
  return globs
}

function globPartSource(part, at, parts) {
  if (part === '?') return '[^/]'
  if (part.startsWith('*') && part.endsWith('/')) return '(?:[^/]+/)*'
  if (part.startsWith('*')) return part !== '*' && at === parts.length - 1 && (parts[at - 1] ?? '/').endsWith('/') ? '.*' : '[^/]*'
  if (!part.startsWith('[')) return literally(part.replace(/^\\(?=[^])/, ''))
  const members = part.slice(1, -1).replace(/^!/, '^').replace(/\[:(\w+):\]|\\([^])|[[\]]/gu, (whole, name, escaped) =>
    name ? GLOB_CLASSES[name] ?? '\\p{}' : escaped === '-' ? '\\-' : literally(escaped ?? whole))
  return `(?!/)[${members}]`
}

function globSources(glob) {
  const bad = why => coded(new SyntaxError(`The glob ${stringify(glob)} ${why}.`), 'invalid_option')
  if (typeof glob !== 'string' || !glob) throw bad('is not text, or is empty')
  return globChoices(partsOf(glob), bad).flatMap(choice => {
    if (choice.startsWith('/')) throw bad('is absolute. Give it from the workspace')
    const path = choice.split('/').filter(name => name && name !== '.').join('/')
    if (!path) return choice ? ['.*'] : []
    // As in git, a glob is also tried as a plain path, which stands for everything below it too.
    const isFolder = choice.endsWith('/')
    const source = partsOf(path).map(globPartSource).join('')
    const below = isFolder ? '/.*' : '(?:/.*)?'
    try {
      new RegExp(source, 'su')
    } catch {
      throw bad('has a range that runs backwards, or an unknown class')
    }
    const isPlain = !partsOf(path).some(part => /^[*?[]/.test(part))
    return [literally(path) + below, source + (isPlain || isFolder ? below : '')]
  })
}

function globMatcher(globs) {
  const pattern = new RegExp(`^(?:${[globs].flat().flatMap(globSources).join('|') || '(?!)'})$`, 'su')
  return path => pattern.test(path)
}
