package cluster

import (
	"errors"
	"strings"
	"testing"
)

func primaryAt(address string, timeline int32) *sighting {
	return &sighting{address: address, lineage: lineage{"n1", 1}, timeline: timeline, installed: true}
}

func standbyAt(address string, timeline int32) *sighting {
	s := primaryAt(address, timeline)
	s.standby = true
	return s
}

func downAt(address string) *sighting { return &sighting{address: address, err: errors.New("refused")} }

func TestSuccession(t *testing.T) {
	stranger, blank := primaryAt("b", 5), primaryAt("b", 5)
	stranger.lineage.system, blank.installed = 2, false
	type step struct {
		a, b *sighting
		// want is the address, or a part of the error.
		want string
	}
	for name, steps := range map[string][]step{
		"a switchover and back": {
			{primaryAt("a", 1), standbyAt("b", 1), "a"},
			{downAt("a"), standbyAt("b", 1), "a"},
			{standbyAt("a", 1), standbyAt("b", 1), "none of its servers"},
			{standbyAt("a", 1), primaryAt("b", 2), "b"},
			{primaryAt("a", 3), downAt("b"), "a"},
		},
		"an old primary returns": {
			{downAt("a"), primaryAt("b", 2), "b"},
			{primaryAt("a", 1), primaryAt("b", 2), "b"},
			{primaryAt("a", 1), downAt("b"), "a is an old primary"},
		},
		"a standby follows a server that is not listed": {
			{primaryAt("a", 1), standbyAt("b", 2), "a is an old primary"},
		},
		"a rival outlasts the holder": {
			{primaryAt("a", 2), standbyAt("b", 1), "a"},
			{primaryAt("a", 2), primaryAt("b", 2), "neither is the newer"},
			{downAt("a"), primaryAt("b", 2), "neither is the newer"},
			{primaryAt("a", 2), downAt("b"), "a"},
		},
		"a copy from another initdb": {{primaryAt("a", 1), stranger, "neither is the newer"}},
		"a blank server":             {{primaryAt("a", 1), blank, "a"}},
		"nothing seen yet":           {{downAt("a"), standbyAt("b", 1), "refused"}},
	} {
		var s succession
		known := timelines{}
		for i, step := range steps {
			known.learn(step.a)
			known.learn(step.b)
			got, err := s.decide([]*sighting{step.a, step.b}, known)
			if err == nil && got != step.want || err != nil && (len(step.want) == 1 || !strings.Contains(err.Error(), step.want)) {
				t.Errorf("%s, step %d: got %q and %v, want %s", name, i, got, err, step.want)
			}
		}
	}
}
