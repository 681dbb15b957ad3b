-- A probe got through: end the rest of its proxy, or else those of its host and of everyone.
-- KEYS: see shared/crawl.lua
-- ARGV: the options of shared/crawl.lua, with those of Rests.end in politeness.py
-- Returns nothing.
-- include clock
-- include crawl
-- include work
-- include parking
-- include holds
-- include rests
forget_rest(route_of(call.host, call.proxy))
if call.proxy == '' then
  forget_rest(route_of(''))
  redis.call('HDEL', given_up, call.site)
  -- Even with no record, or the site would get nothing but probes from now on.
  lift(call.site, call.host)
  lift(call.site, '')
end
