-- Change a rate limit for `fleet throttle`. Workers and parked sites follow it at once.
-- KEYS: throttle, rules version, parked sites
-- ARGV: a new version, the domain ('' removes every limit), its rate ('' removes its limit)
-- Returns nothing.
local throttle, rules_version, parked_sites = unpack(KEYS)
local version, domain, rate = unpack(ARGV)
if domain == '' then
  redis.call('DEL', throttle)
elseif rate == '' then
  redis.call('HDEL', throttle, domain)
else
  redis.call('HSET', throttle, domain, rate)
end
redis.call('SET', rules_version, version)
redis.call('ZUNIONSTORE', parked_sites, 1, parked_sites, 'WEIGHTS', 0)
