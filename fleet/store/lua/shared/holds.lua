-- A hold keeps requests from a site until a time. It is named "<site>" if it is for every worker, and
-- "<site>@<host>" if it is for one host's. The site "*" stands for the whole crawl.
-- `pauses` scores each by its end. `probes` has "<ms between probes> <time of the next>" for those
-- that let only single requests through after that. `given_up` has why a site's work is to fail.
local pauses, probes, given_up = call.prefix .. 'pauses', call.prefix .. 'probes', call.prefix .. 'given-up'
local pause_changes = call.prefix .. 'pause-changes'
local HOLDS_PER_CALL = 500
-- An ended hold is kept this long, so that every worker hears if it was lifted early.
local ENDED_HOLD_MS = 20000

local function hold_name(site, host) return (host or '') == '' and site or site .. '@' .. host end

local function is_anything_held() return redis.call('EXISTS', pauses, probes) > 0 end

-- When the next request may go, and the ms between probes if it would be one.
local function hold_on(name)
  local ends = tonumber(redis.call('ZSCORE', pauses, name)) or 0
  local gap, next_probe = string.match(redis.call('HGET', probes, name) or '', '(%d+) (%d+)')
  return math.max(ends, tonumber(next_probe) or 0), gap
end

-- Why a site's work is to fail, or false.
local function failure_reason(site)
  return redis.call('HGET', given_up, site) or redis.call('HGET', given_up, '*')
end

local function note_probe(name, gap) redis.call('HSET', probes, name, gap .. ' ' .. whole(now + gap)) end

local function allow_probe(site, host)
  for _, name in ipairs({site, hold_name(site, host)}) do
    local _, gap = hold_on(name)
    if gap then redis.call('HSET', probes, name, gap .. ' 0') end
  end
  wake(site)
end

local function announce_hold(name)
  local latest = tonumber(redis.call('ZREVRANGE', pause_changes, 0, 0, 'WITHSCORES')[2]) or 0
  redis.call('ZADD', pause_changes, whole(math.max(latest + 1, now * 1000)), name)
end

local function hold(site, host, ms, probe_ms)
  local name = hold_name(site, host)
  if tonumber(probe_ms or 0) > 0 then redis.call('HSET', probes, name, whole(probe_ms) .. ' 0') end
  if redis.call('ZADD', pauses, 'GT', 'CH', whole(now + ms), name) == 1 then announce_hold(name) end
  if name ~= site or failure_reason(site) then return end
  -- No worker need look at its lines before then, so resting sites cost claims nothing.
  local ends = redis.call('ZSCORE', pauses, site)
  redis.call('ZADD', parked_sites, 'XX', ends, site, ends, site .. ' s')
end

local function lift(site, host)
  local name = hold_name(site, host)
  redis.call('HDEL', probes, name)
  if redis.call('ZADD', pauses, 'XX', 'LT', 'CH', whole(now), name) == 1 then announce_hold(name) end
  wake(site)
end

local function give_up(site, reason)
  lift(site, '')
  use_lines()
  redis.call('HSET', given_up, site, reason)
end

local function forget_ended_holds(before)
  local ended = redis.call('ZRANGEBYSCORE', pauses, '-inf', whole(before), 'LIMIT', 0, HOLDS_PER_CALL)
  if #ended > 0 then
    redis.call('ZREM', pauses, unpack(ended))
    redis.call('ZREM', pause_changes, unpack(ended))
  end
  return #ended
end

-- {the number of the last change given, {site, 1 if only for this host, ms left} for each hold on
-- this worker that has changed}, or false if none has.
local function changed_holds(since)
  local changes = redis.call(
    'ZRANGEBYSCORE', pause_changes, '(' .. whole(since), '+inf', 'WITHSCORES', 'LIMIT', 0, HOLDS_PER_CALL)
  local found = {}
  for i = 1, #changes, 2 do
    local site, host = string.match(changes[i], '^([^@]*)@?(.*)')
    if host == '' or host == call.host then
      local ends = tonumber(redis.call('ZSCORE', pauses, changes[i])) or 0
      table.insert(found, {site, host == '' and 0 or 1, math.max(ends - now, 0)})
    end
  end
  return #changes > 0 and {tonumber(changes[#changes]), found}
end

return pauses, probes, given_up, ENDED_HOLD_MS, hold_name, is_anything_held, hold_on,
  failure_reason, note_probe, allow_probe, hold, lift, give_up, forget_ended_holds, changed_holds
