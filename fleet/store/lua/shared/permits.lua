-- What a crawl knows of its sites' rate limits, so that it gives out work just before a permit is
-- due. The permits themselves are the project's: see project/give_permits.lua.
-- call.demand: see Demand in rate_limits.py
local demand = call.demand
local throttle = call.prefix .. 'throttle'
-- As in give_permits.lua.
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

local function last_permit(site) return tonumber(redis.call('GET', last_permit_of(site))) or 0 end
local function next_permit(site, gap) return math.max(now, last_permit(site) + gap) end

-- It is the last permit that is kept, so that a new limit applies at once.
local function note_permits()
  for site, seconds in pairs(demand.next_permits) do
    local last = math.max(now + seconds * 1000 - gap_of(site), last_permit(site))
    redis.call('SET', last_permit_of(site), string.format('%.3f', last))
    expire_later(expiries, last_permit_of(site), math.ceil(seconds * 1000) + 60000)
  end
end

-- {version, throttle's fields and values}, if the version has changed.
local function changed_rules()
  return demand.version ~= version() and {version(), redis.call('HGETALL', throttle)}
end
