// en-US ordering and number formats, which QuickJS lacks because it has no Intl.

const SIGNS = '\t\n\v\f\r _-\u2010\u2013\u2014,;:!\u00a1?\u00bf.\'\u2018\u2019"\u201c\u201d\u00ab\u00bb()[]{}\u00a7\u00b6@*/\\&#%`^\u00b0\u00a9\u00ae+\u00b1\u00f7\u00d7<=>|~'
const CURRENCY_SIGNS = '\u00a2$\u00a3\u00a5\u20ac'
const ACCENTS = '\u0301\u0300\u0306\u0302\u030c\u030a\u0308\u030b\u0303\u0307\u0338\u0327\u0328\u0304'
const SPELLED = { ß: 'ss\u036f', æ: 'ae\u036f', œ: 'oe\u036f', ø: 'o\u0338', đ: 'd\u0338', ł: 'l\u0338' }
const [SIGN, SYMBOL, CURRENCY, DIGIT, LETTER] = [1, 2, 3, 4, 5].map(group => group * 0x200000)

function letterWeight(character) {
  if (character >= 'a' && character <= 'z') return LETTER + character.charCodeAt(0)
  if (SIGNS.includes(character)) return SIGN + SIGNS.indexOf(character)
  if (CURRENCY_SIGNS.includes(character)) return CURRENCY + CURRENCY_SIGNS.indexOf(character)
  return (/\p{N}/u.test(character) ? DIGIT : /\p{L}/u.test(character) ? LETTER : SYMBOL) + character.codePointAt(0)
}

// Texts are ordered by their letters, then by accents, then with lower case first.
function collationKey(text, numeric) {
  const key = { letters: [], accents: [], cases: [] }
  for (const unit of text.normalize('NFKD').match(numeric ? /\d+|./gsu : /./gsu) ?? []) {
    const lower = unit.toLowerCase()
    if (numeric && unit[0] >= '0' && unit[0] <= '9') {
      const digits = unit.replace(/^0+(?=.)/, '')
      key.letters.push(DIGIT, digits.length, ...Array.from(digits, Number))
      key.accents.push(0)
      key.cases.push(0)
      continue
    }
    for (const character of SPELLED[lower] ?? lower) {
      if (character >= '\u0300' && /\p{M}/u.test(character)) {
        key.accents.push(ACCENTS.indexOf(character) + 1 || character.codePointAt(0))
      } else if (character >= ' ' || SIGNS.includes(character)) {
        key.letters.push(letterWeight(character))
        key.accents.push(0)
        key.cases.push(lower === unit ? 0 : 1)
      }
    }
  }
  return key
}

// A sort asks for each text many times.
const recentKeys = new Map()

function cachedKey(text, numeric) {
  if (text.length > 256) return collationKey(text, numeric)
  if (recentKeys.size > 20000) recentKeys.clear()
  const name = (numeric ? 'n' : 't') + text
  if (!recentKeys.has(name)) recentKeys.set(name, collationKey(text, numeric))
  return recentKeys.get(name)
}

const LEVELS = { base: ['letters'], accent: ['letters', 'accents'], case: ['letters', 'cases'] }

function localeCompare(other, _locales, options) {
  const [ours, theirs] = [this, other].map(text => cachedKey(String(text), options?.numeric))
  for (const level of LEVELS[options?.sensitivity] ?? ['letters', 'accents', 'cases']) {
    const [a, b] = [ours[level], theirs[level]]
    for (let index = 0; index < a.length || index < b.length; index++) {
      if (a[index] !== b[index]) return (a[index] ?? -1) < (b[index] ?? -1) ? -1 : 1
    }
  }
  return 0
}

// Rounds the number as it is written, half away from zero, so that 1.005 gives 1.01.
function decimalText(magnitude, shift, fewest, most) {
  const [mantissa, exponent = 0] = String(magnitude).split('e')
  const [whole, fraction = ''] = mantissa.split('.')
  const scale = +exponent + shift + most - fraction.length
  const power = 10n ** BigInt(Math.abs(scale))
  const scaled = scale >= 0 ? BigInt(whole + fraction) * power : (BigInt(whole + fraction) + power / 2n) / power
  const digits = String(scaled).padStart(most + 1, '0')
  const point = digits.length - most
  return [digits.slice(0, point), digits.slice(point).replace(/0+$/, '').padEnd(fewest, '0')]
}

const CURRENCIES = { USD: '$', EUR: '\u20ac', GBP: '\u00a3', JPY: '\u00a5', INR: '\u20b9' }

function toLocaleString(_locales, options) {
  const value = this.valueOf()
  const { style, currency, notation, useGrouping, minimumIntegerDigits = 1, ...asked } = options ?? {}
  const magnitude = value < 0 ? -value : value
  const compact = notation === 'compact'
  const thousands = compact ? [1e3, 1e6, 1e9, 1e12].filter(step => magnitude >= step * 0.9995).length : 0
  const cents = style === 'currency' && currency !== 'JPY' && !compact ? 2 : 0
  const usual = compact ? +(magnitude < 10 * 1000 ** thousands) : style === 'currency' || style === 'percent' ? cents : 3
  const fewest = asked.minimumFractionDigits ?? Math.min(cents, asked.maximumFractionDigits ?? cents)
  const most = asked.maximumFractionDigits ?? Math.max(usual, fewest)
  if (!(fewest >= 0 && fewest <= most && most <= 100)) throw new RangeError('The fraction digits are out of range.')

  let text = magnitude === Infinity ? '\u221e' : 'NaN'
  if (magnitude < Infinity) {
    const [whole, fraction] = decimalText(magnitude, (style === 'percent' ? 2 : 0) - 3 * thousands, fewest, most)
    text = whole.padStart(minimumIntegerDigits, '0')
    if (useGrouping !== false) text = text.replace(/\B(?=(\d{3})+$)/g, ',')
    text += (fraction && `.${fraction}`) + ['', 'K', 'M', 'B', 'T'][thousands]
  }
  const sign = value < 0 || Object.is(value, -0) ? '-' : ''
  const prefix = style === 'currency' ? CURRENCIES[currency] ?? `${currency}\u00a0` : ''
  return sign + prefix + text + (style === 'percent' ? '%' : '')
}

define(String.prototype, { localeCompare })
define(Number.prototype, { toLocaleString })
define(BigInt.prototype, { toLocaleString })
