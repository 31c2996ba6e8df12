package module

import (
	"slices"

	"github.com/caddyserver/caddy/v2"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// logger is for whatever outlives a config. It writes to the logs of the config
// in force, since a reload closes those of the one before.
var logger = zap.New(followingCore{}).Named(appID)

type followingCore struct{ fields []zapcore.Field }

func (followingCore) current() zapcore.Core {
	if a := active.Load(); a != nil {
		return a.log.Core()
	}
	return caddy.Log().Core()
}

func (c followingCore) Enabled(level zapcore.Level) bool { return c.current().Enabled(level) }

func (c followingCore) With(fields []zapcore.Field) zapcore.Core {
	return followingCore{slices.Concat(c.fields, fields)}
}

func (c followingCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	return c.current().With(c.fields).Check(entry, checked)
}

func (c followingCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	return c.current().With(c.fields).Write(entry, fields)
}

func (c followingCore) Sync() error { return c.current().Sync() }
