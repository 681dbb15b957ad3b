-- A site's requests go out in turns, evenly spaced. A turn that passed unused is not made up for.
-- call.pace: see Demand in pacing.py
local pace = call.pace
local throttle, rules_version = call.prefix .. 'throttle', call.prefix .. 'rules-version'
-- Turns are given this far ahead: several of a worker's polls, so that none is missed.
local AHEAD_MS = 500
-- An admitted request that has not asked for its turn by then may never, as if it was cached.
local ADMISSION_MS = 1000
local SITES_PER_CALL = 100

local function last_turn_of(site) return call.prefix .. 'turn:' .. site end
local function version() return redis.call('GET', rules_version) or '' end

-- As `rate_for` in pacing.py.
local function gap_of(site)
  local domain = site
  while domain and not pace.limits[domain] do domain = string.match(domain, '%.(.*)') end
  local rate = pace.limits[domain or '*'] or 0
  return rate > 0 and 1000 / rate or 0
end

local function next_turn(site, gap)
  local last = tonumber(redis.call('GET', last_turn_of(site))) or 0
  return math.max(now, last + gap, tonumber(redis.call('ZSCORE', pauses, site)) or 0)
end

local function pause(site, ms)
  redis.call('ZREMRANGEBYSCORE', pauses, '-inf', now)
  redis.call('ZADD', pauses, 'GT', now + ms, site)
  redis.call('SET', rules_version, now .. call.job .. call.sequence)
end

-- For each site asked for: {site, ms until each turn given, ms until the first one not given}.
local function give_turns()
  local given = {}
  if pace.version ~= version() then return given end
  for site, wanted in pairs(pace.turns) do
    local gap, turns = gap_of(site), {}
    local at = next_turn(site, gap)
    while #turns < wanted and at <= now + AHEAD_MS do
      table.insert(turns, at - now)
      at = at + gap
    end
    if #turns > 0 then
      local last = string.format('%.3f', at - gap)
      redis.call('SET', last_turn_of(site), last, 'PX', math.ceil(gap) + 60000)
    end
    table.insert(given, {site, turns, at - now})
  end
  return given
end

-- Give `receive` up to `room` pieces of parked work, for sites that have turns to spare.
local function admit(room, receive)
  local horizon = now + AHEAD_MS
  local due = redis.call(
    'ZRANGEBYSCORE', parked_sites, '-inf', horizon, 'WITHSCORES', 'LIMIT', 0, SITES_PER_CALL)
  if #due == 0 or pace.version ~= version() then return end
  for i = 1, #due, 2 do
    if room == 0 then return end
    local site, gap = due[i], gap_of(due[i])
    local at = next_turn(site, gap) + gap * (pace.turns[site] or 0)
    at = math.max(at, tonumber(due[i + 1]))
    if at <= horizon and (gap > 0 or at <= now) and not pace.crowded[site] then
      local spare = gap > 0 and math.floor((horizon - at) / gap) + 1 or room
      local count = unpark(site, math.min(spare, room), false, receive)
      room, at = room - count, math.min(at + count * gap, horizon + ADMISSION_MS)
    end
    redis.call('ZADD', parked_sites, 'XX', at, site)
  end
end

-- {version, throttle's fields and values, paused sites and when each ends, now}, if it has changed.
local function changed_rules()
  if pace.version == version() then return false end
  local paused = redis.call('ZRANGEBYSCORE', pauses, now, '+inf', 'WITHSCORES')
  return {version(), redis.call('HGETALL', throttle), paused, now}
end

-- Whether any work is parked, and whether some of it could be sent now.
local function parked_state()
  local first = redis.call('ZRANGE', parked_sites, 0, 0, 'WITHSCORES')
  return #first > 0, #first > 0 and tonumber(first[2]) <= now
end
