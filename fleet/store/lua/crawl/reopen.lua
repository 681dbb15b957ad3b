-- Let a crawl accept the same seeds and run its start requests again, if its last round is old enough.
-- KEYS: state, accepted seeds
-- ARGV: the least age, in seconds
-- Returns 1 if the crawl was reopened, or else 0.
-- include clock
local state, accepted = unpack(KEYS)
local began = tonumber(redis.call('HGET', state, 'round_began'))
if not began or now - began < ARGV[1] * 1000 then return 0 end
redis.call('UNLINK', accepted)
redis.call('HDEL', state, 'round_began', 'start')
return 1
