-- Add or remove a rule of `fleet exclude`. A rule that is added again keeps its count.
-- KEYS: exclusions
-- ARGV: the rule, 1 to add it or 0 to remove it, a new version
-- Returns nothing.
local exclusions, rule, is_wanted, version = KEYS[1], unpack(ARGV)
if is_wanted == '1' then
  redis.call('HSETNX', exclusions, rule, 0)
else
  redis.call('HDEL', exclusions, rule)
end
redis.call('HSET', exclusions, 'version', version)
