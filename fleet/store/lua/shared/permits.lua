-- Rate limits that hold across workers. A permit is a time at which one request may be sent. A site's
-- permits are evenly spaced, and one that is not used is not made up for later.
-- call.demand: see Demand in rate_limits.py
local demand = call.demand
local throttle, rules_version = call.prefix .. 'throttle', call.prefix .. 'rules-version'
-- Permits are given this far ahead, which spans several of a worker's polls, so none is missed.
local AHEAD_MS = 500
-- An unparked request that has not asked for a permit by then may never ask, as when it is cached.
local ADMISSION_MS = 1000
local SITES_PER_CALL = 100

local function last_permit_of(site) return call.prefix .. 'turn:' .. site end
local function version() return redis.call('GET', rules_version) or '' end

-- The ms between a site's permits, or 0 if it has no limit. Matches `rate_for` in rate_limits.py.
local function gap_of(site)
  local domain = site
  while domain and not demand.limits[domain] do domain = string.match(domain, '%.(.*)') end
  local rate = demand.limits[domain or '*'] or 0
  return rate > 0 and 1000 / rate or 0
end

local function next_permit(site, gap)
  local last = tonumber(redis.call('GET', last_permit_of(site))) or 0
  return math.max(now, last + gap, tonumber(redis.call('ZSCORE', pauses, site)) or 0)
end

local function pause(site, ms)
  redis.call('ZREMRANGEBYSCORE', pauses, '-inf', now)
  redis.call('ZADD', pauses, 'GT', now + ms, site)
  redis.call('SET', rules_version, now .. call.job .. call.sequence)
end

-- For each site asked for: {site, ms until each permit given, ms until the first one not given}.
local function give_permits()
  local given = {}
  if demand.version ~= version() then return given end
  for site, wanted in pairs(demand.permits) do
    local gap, permits = gap_of(site), {}
    local at = next_permit(site, gap)
    while #permits < wanted and at <= now + AHEAD_MS do
      table.insert(permits, at - now)
      at = at + gap
    end
    if #permits > 0 then
      local last = string.format('%.3f', at - gap)
      redis.call('SET', last_permit_of(site), last, 'PX', math.ceil(gap) + 60000)
    end
    table.insert(given, {site, permits, at - now})
  end
  return given
end

-- Give `receive` up to `slots` pieces of parked work, for sites that have permits to spare.
local function admit(slots, receive)
  local horizon = now + AHEAD_MS
  local due = redis.call(
    'ZRANGEBYSCORE', parked_sites, '-inf', horizon, 'WITHSCORES', 'LIMIT', 0, SITES_PER_CALL)
  if #due == 0 or demand.version ~= version() then return end
  for i = 1, #due, 2 do
    if slots == 0 then return end
    local site, gap = due[i], gap_of(due[i])
    local at = next_permit(site, gap) + gap * (demand.permits[site] or 0)
    at = math.max(at, tonumber(due[i + 1]))
    if at <= horizon and (gap > 0 or at <= now) and not demand.backed_up[site] then
      local spare = gap > 0 and math.floor((horizon - at) / gap) + 1 or slots
      local count = unpark(site, math.min(spare, slots), false, receive)
      slots, at = slots - count, math.min(at + count * gap, horizon + ADMISSION_MS)
    end
    redis.call('ZADD', parked_sites, 'XX', at, site)
  end
end

-- {version, throttle's fields and values, paused sites and when each ends, now}, if it has changed.
local function changed_rules()
  if demand.version == version() then return false end
  local paused = redis.call('ZRANGEBYSCORE', pauses, now, '+inf', 'WITHSCORES')
  return {version(), redis.call('HGETALL', throttle), paused, now}
end

-- Whether any work is parked, and whether some of it could be sent now.
local function parked_state()
  local first = redis.call('ZRANGE', parked_sites, 0, 0, 'WITHSCORES')
  return #first > 0, #first > 0 and tonumber(first[2]) <= now
end
