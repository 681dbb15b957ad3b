-- The keys and options that every script on a whole crawl is given. See CrawlScript in script.py.
-- KEYS: the spider's start URLs, queue, dupefilter and items (an unused name for any that it lacks),
--   then fleet's own keys, as `CrawlNames.for_scripts` in names.py lists them
-- ARGV[1]: the options, as JSON
local start_urls, queue, dupefilter, items, state, workers, crash_counts, retried_failures,
  failures, failed_payloads, unlisted, start_sent = unpack(KEYS)
local call = cjson.decode(ARGV[1])
local start_keys = {start_urls, unpack(call.more_starts)}

local expiries = call.prefix .. 'expiries' -- See expiry.lua.
local function lease_of(job) return call.prefix .. 'lease:' .. job end
local function held_by(job) return call.prefix .. 'held:' .. job end
local function room_of(job) return call.prefix .. 'room:' .. job end
local function counter(name) return tonumber(redis.call('HGET', state, name)) or 0 end

-- A command costs Redis several times what one more argument does, so scripts gather their writes.
-- Lua can't unpack many more than this at once. It is even, so that pairs stay together.
local VALUES_PER_COMMAND = 1000

local function write_all(command, key, values)
  for from = 1, #values, VALUES_PER_COMMAND do
    redis.call(command, key, unpack(values, from, math.min(from + VALUES_PER_COMMAND - 1, #values)))
  end
end

-- See parts.lua.
local parts, committed_parts = call.prefix .. 'parts', call.prefix .. 'committed-parts'

local function take_staged_parts(job)
  local ids = redis.call('HGET', lease_of(job), 'parts')
  if ids then redis.call('HDEL', lease_of(job), 'parts') end
  return string.gmatch(ids or '', '%d+')
end

-- Committed parts count as one request, so the crawl is not done until they are applied.
local function count_in_flight()
  local total = redis.call('EXISTS', committed_parts)
  for _, job in ipairs(redis.call('ZRANGE', workers, 0, -1)) do
    total = total + redis.call('HLEN', held_by(job))
  end
  return total
end

-- A live worker is busy until its spider_idle handlers have run, as they may add work.
local function is_anyone_busy(now)
  for _, job in ipairs(redis.call('ZRANGEBYSCORE', workers, now, '+inf')) do
    if redis.call('HGET', lease_of(job), 'busy') == '1' then return true end
  end
  return false
end
