-- Change a rate limit for `fleet throttle`. Workers follow it at once.
-- KEYS: throttle, rules version
-- ARGV: a new version, the domain ('' removes every limit), its rate ('' removes its limit)
-- Returns nothing.
local throttle, rules_version = unpack(KEYS)
local version, domain, rate = unpack(ARGV)
if domain == '' then
  redis.call('DEL', throttle)
elseif rate == '' then
  redis.call('HDEL', throttle, domain)
else
  redis.call('HSET', throttle, domain, rate)
end
redis.call('SET', rules_version, version)
