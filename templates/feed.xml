<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom" xml:lang="{{ language }}">
<title>{{ title }}</title>
{% if description %}
<subtitle>{{ description }}</subtitle>
{% endif %}
<id>{{ urn("") }}</id>
<link rel="self" href="{{ base }}feed.xml"/>
<link href="{{ base }}index.html"/>
<updated>{{ updated }}T00:00:00Z</updated>
<author><name>{{ author }}</name></author>
{% for entry in entries %}
<entry>
<title>{{ entry.title }}</title>
<id>{{ urn(entry.key) }}</id>
<link href="{{ base }}{{ entry.href }}"/>
<updated>{{ entry.date }}T00:00:00Z</updated>
<summary>{{ entry.summary or entry.title }}</summary>
</entry>
{% endfor %}
</feed>
