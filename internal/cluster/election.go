package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"
)

// handoverTime is how long a promoted server waits while the old primary still
// answers, so that all proxies have left that one before any writes to this.
const handoverTime = 5 * lookInterval

var (
	errNoPrimary = errors.New("none of its servers answers as a primary")
	errHandover  = errors.New("a replica has been promoted, and takes over in a moment")
)

// lineage is a node's servers that descend from one initdb.
type lineage struct {
	node   string
	system int64
}

// timelines holds the newest known timeline of each lineage. Every promotion starts a higher one.
type timelines map[lineage]int32

func (t timelines) learn(s *sighting) {
	if !s.installed {
		return
	}
	t[s.lineage] = max(t[s.lineage], s.timeline)
	for of, timeline := range s.recorded {
		t[of] = max(t[of], timeline)
	}
}

// newsFor returns the promotions of other nodes that a server has no record of.
func (t timelines) newsFor(s *sighting) timelines {
	news := timelines{}
	for of, timeline := range t {
		if of.node != s.lineage.node && timeline > max(1, s.recorded[of]) {
			news[of] = timeline
		}
	}
	return news
}

// superseded refuses a primary whose node is known to have gone on without it.
func (t timelines) superseded(primary *sighting) error {
	if newest := t[primary.lineage]; primary.timeline < newest {
		return fmt.Errorf("%s is an old primary, on timeline %d; bring back the server that was promoted to timeline %d",
			primary.address, primary.timeline, newest)
	}
	return nil
}

// rivalsError is two primaries, neither of which is known to be the newer.
type rivalsError struct{ one, other string }

func (e *rivalsError) Error() string {
	return fmt.Sprintf("%s and %s have both acted as its primary, and neither is the newer; "+
		"stop the wrong one and take its address out of the config", e.one, e.other)
}

// choose returns the one primary among all of a node's servers, the declared one first.
func (t timelines) choose(seen []*sighting) (*sighting, error) {
	primaries := slices.DeleteFunc(slices.Clone(seen), func(s *sighting) bool { return !s.isPrimary() })
	// A blank server is no rival to one that holds the node's database.
	if slices.ContainsFunc(primaries, func(s *sighting) bool { return s.installed }) {
		primaries = slices.DeleteFunc(primaries, func(s *sighting) bool { return !s.installed })
	}
	if len(primaries) == 0 {
		return nil, cmp.Or(seen[0].err, errNoPrimary)
	}
	newest := slices.MaxFunc(primaries, func(a, b *sighting) int { return cmp.Compare(a.timeline, b.timeline) })
	for _, other := range primaries {
		if other != newest && (other.lineage != newest.lineage || other.timeline == newest.timeline) {
			return nil, &rivalsError{newest.address, other.address}
		}
	}
	return newest, t.superseded(newest)
}

// succession follows a node's primary from one server to the next.
type succession struct {
	// holder is the last sighting of the server that was last chosen; nil before the first.
	holder *sighting
	// contested is a timeline on which the holder has had a rival.
	contested int32
	// challenged is when a newer primary was first seen beside the holder.
	challenged time.Time
}

// decide returns the address to write to, or why there is none.
func (s *succession) decide(seen []*sighting, known timelines) (string, error) {
	chosen, err := known.choose(seen)
	at := slices.IndexFunc(seen, func(one *sighting) bool { return s.holder != nil && one.address == s.holder.address })
	if at >= 0 {
		incumbent := seen[at]
		_, rivals := errors.AsType[*rivalsError](err)
		switch {
		case rivals:
			s.contested = s.holder.timeline
		case chosen == nil && incumbent.err != nil:
			// It is merely down, and serves again the moment it is back.
			return incumbent.address, known.superseded(s.holder)
		case err == nil && chosen != incumbent:
			err = s.mayReplace(incumbent, chosen)
		}
	}
	if err != nil {
		return "", err
	}
	s.holder, s.challenged = chosen, time.Time{}
	return chosen.address, nil
}

func (s *succession) mayReplace(incumbent, chosen *sighting) error {
	if chosen.timeline == s.contested {
		return &rivalsError{incumbent.address, chosen.address}
	}
	s.challenged = cmp.Or(s.challenged, time.Now())
	if incumbent.isPrimary() && time.Since(s.challenged) < handoverTime {
		return errHandover
	}
	return nil
}
