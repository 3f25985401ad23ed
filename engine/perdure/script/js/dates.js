// Dates without a clock, and in UTC whatever the worker's time zone is.

const NativeDate = Date
const { parse: parseInLocalZone, UTC } = NativeDate
const datePrototype = NativeDate.prototype
const ISO_DAY = /^([+-]\d\d)?\d{4}(-\d\d){0,2}$/
const ISO_TIME = /^[+-]?\d+-\d\d-\d\dT[\d:.]+$/
const NAMES_A_ZONE = /\dZ|\b(Z|UTC?|GMT|[ECMP][SD]T)\b|:\d\d(\.\d+)?\s*([AP]M\s*)?[+-]\d|\s[+-]\d\d:?\d\d$/i
const MONTHS = 'January February March April May June July August September October November December'.split(' ')
const WEEKDAYS = 'Sunday Monday Tuesday Wednesday Thursday Friday Saturday'.split(' ')

function parseDate(value) {
  const text = String(value).trim()
  if (ISO_DAY.test(text) || NAMES_A_ZONE.test(text)) return parseInLocalZone(text)
  return parseInLocalZone(text + (ISO_TIME.test(text) ? 'Z' : ' UTC'))
}

function UtcDate(...given) {
  if (!new.target || given.length === 0) unrepeatable('The current date')
  const [first] = given
  const time = given.length > 1 ? UTC(...given) : typeof first === 'string' ? parseDate(first) : first
  return Reflect.construct(NativeDate, [time], new.target)
}
UtcDate.prototype = datePrototype
Object.defineProperty(UtcDate, 'name', { value: 'Date' })
define(UtcDate, { now: () => unrepeatable('Date.now()'), parse: parseDate, UTC })
define(globalThis, { Date: UtcDate })

for (const unit of ['FullYear', 'Month', 'Date', 'Day', 'Hours', 'Minutes', 'Seconds', 'Milliseconds']) {
  define(datePrototype, { [`get${unit}`]: datePrototype[`getUTC${unit}`] })
  if (unit !== 'Day') define(datePrototype, { [`set${unit}`]: datePrototype[`setUTC${unit}`] })
}

const twoDigits = number => String(number).padStart(2, '0')
const ifValid = format => function (_locales, options) {
  return Number.isNaN(this.getTime()) ? 'Invalid Date' : format(this, options ?? {})
}

function dayText(date) {
  const [weekday, day, month, year] = date.toUTCString().replace(',', '').split(' ')
  return `${weekday} ${month} ${day} ${year}`
}

function timeText(date) {
  return `${date.toUTCString().split(' ')[4]} GMT+0000 (Coordinated Universal Time)`
}

function localeDay(date, { weekday, year, month, day }) {
  if (!(weekday || year || month || day)) year = month = day = 'numeric'
  const number = (value, style) => style && (style === '2-digit' ? twoDigits(value % 100) : String(value))
  const word = (name, style) => style && (style === 'long' ? name : name.slice(0, 3))
  const joined = (separator, ...parts) => parts.filter(Boolean).join(separator)
  const [y, d] = [number(date.getFullYear(), year), number(date.getDate(), day)]
  const rest = month === 'long' || month === 'short'
    ? joined(d ? ', ' : ' ', joined(' ', word(MONTHS[date.getMonth()], month), d), y)
    : joined('/', number(date.getMonth() + 1, month), d, y)
  return joined(', ', word(WEEKDAYS[date.getDay()], weekday), rest)
}

function localeTime(date) {
  const hours = date.getHours()
  return `${hours % 12 || 12}:${twoDigits(date.getMinutes())}:${twoDigits(date.getSeconds())} ${hours < 12 ? 'AM' : 'PM'}`
}

define(datePrototype, {
  constructor: UtcDate,
  getTimezoneOffset() { return this.getTime() * 0 + 0 },
  getYear() { return this.getUTCFullYear() - 1900 },
  setYear(year) { return this.setUTCFullYear(year >= 0 && year < 100 ? 1900 + +year : year) },
  toDateString: ifValid(dayText),
  toTimeString: ifValid(timeText),
  toString: ifValid(date => `${dayText(date)} ${timeText(date)}`),
  toLocaleDateString: ifValid(localeDay),
  toLocaleTimeString: ifValid(localeTime),
  toLocaleString: ifValid((date, options) => {
    const [day, time] = [['weekday', 'year', 'month', 'day'], ['hour', 'minute']].map(names => names.some(name => options[name]))
    return [(day || !time) && localeDay(date, options), (time || !day) && localeTime(date)].filter(Boolean).join(', ')
  }),
})
