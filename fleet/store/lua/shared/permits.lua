-- Rate limits that hold across workers. A permit is a time at which one request may be sent. A site's
-- permits are evenly spaced, and one that is not used is not made up for later.
-- call.demand: see Demand in rate_limits.py
local demand = call.demand
local throttle = call.prefix .. 'throttle'
-- Permits are given this far ahead, which spans several of a worker's polls, so none is missed.
local AHEAD_MS = 500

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
  local for_all, for_host = unpack(redis.call('ZMSCORE', pauses, site, hold_name(site, call.host)))
  return math.max(now, last + gap, tonumber(for_all) or 0, tonumber(for_host) or 0)
end

-- Returns the permit's id.
local function note_last_permit(site, at, gap)
  local id = string.format('%.3f', at)
  redis.call('SET', last_permit_of(site), id)
  expire_later(expiries, last_permit_of(site), math.ceil(gap) + 60000)
  return id
end

-- Nothing was sent on this permit. Unless a later one is out, the site need not wait a whole gap.
local function return_permit(site, id)
  local gap = gap_of(site)
  if redis.call('GET', last_permit_of(site)) == id then note_last_permit(site, id - gap, gap) end
end

-- For each site asked for: {site, ms until each permit given, ms until the first one not given,
-- the id of the last one given}.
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
    table.insert(given, {site, permits, at - now, #permits > 0 and note_last_permit(site, at - gap, gap) or ''})
  end
  return given
end

-- {version, throttle's fields and values}, if the version has changed.
local function changed_rules()
  return demand.version ~= version() and {version(), redis.call('HGETALL', throttle)}
end
