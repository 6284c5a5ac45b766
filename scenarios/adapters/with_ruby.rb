# The `ruby` stack: a Net::HTTP session for each host, or several where its operations overlap.
require "json"
require "net/http"

OPTIONS = JSON.parse(ENV.fetch("FLAKELINE_OPTIONS"))
METHOD = OPTIONS.fetch("method", "GET")
PATH = OPTIONS.fetch("path", "/")
BODY = ("{}" if %w[POST PUT PATCH].include?(METHOD))
IS_TLS = OPTIONS.fetch("scheme", ENV.fetch("FLAKELINE_TLS") == "true" ? "https" : "http") == "https"
# Each setting of Net::HTTP, with the option that gives it.
SETTINGS = {
  read_timeout: OPTIONS["timeout"], write_timeout: OPTIONS["timeout"],
  open_timeout: OPTIONS["connect_timeout"] || OPTIONS["timeout"],
  keep_alive_timeout: OPTIONS["pool_idle"], max_retries: OPTIONS["retries"]
}.compact
LOCK = Mutex.new
IDLE = Hash.new { |sessions, place| sessions[place] = [] }

def with_session(host, port)
  session = LOCK.synchronize { IDLE[[host, port]].pop } || Net::HTTP.new(host, port).tap do |http|
    http.use_ssl = IS_TLS
    SETTINGS.each { |name, value| http.public_send("#{name}=", value) }
  end.start
  begin
    yield session
  ensure
    OPTIONS.fetch("pool", true) ? LOCK.synchronize { IDLE[[host, port]].push(session) } : session.finish
  end
end

def right?(body)
  return true if ENV.fetch("FLAKELINE_KNOWN_BODIES") != "true" || METHOD == "HEAD"

  size = PATH[%r{\A/bytes/(\d+)(\?|\z)}, 1]&.to_i
  body.b == (size ? ((0...251).to_a.pack("C*") * (size / 251 + 1))[0, size] : "ok\n")
end

def perform(op, host, port)
  target = "#{PATH}#{PATH.include?("?") ? "&" : "?"}op=#{op}"
  response = with_session(host, port) { |session| session.send_request(METHOD, target, BODY) }
  return { ok: false, error: "HTTP #{response.code}" } unless response.is_a?(Net::HTTPSuccess)
  return { ok: true } if right?(response.body.to_s)

  { ok: false, class: "wrong_response", error: "the library accepted a body that was not sent" }
rescue StandardError => e
  { ok: false, error: "#{e.class}: #{e.message}".scrub }
end

def say(line)
  LOCK.synchronize { puts JSON.generate(line) }
end

$stdout.sync = true
say({ ready: true, versions: { ruby: RUBY_VERSION } })
$stdin.each_line do |line|
  op, host, port = JSON.parse(line).values_at("op", "host", "port")
  Thread.new { say({ op: op, **perform(op, host, port) }) }
end
