-- Let a crawl take its seeds and run its start requests again, if its last round is old enough.
-- KEYS: state, accepted    ARGV: that age in seconds
-- Returns 1 if it was.
-- include clock
local state, accepted = unpack(KEYS)
local began = tonumber(redis.call('HGET', state, 'round_began'))
if not began or now - began < ARGV[1] * 1000 then return 0 end
redis.call('UNLINK', accepted)
redis.call('HDEL', state, 'round_began', 'start')
return 1
