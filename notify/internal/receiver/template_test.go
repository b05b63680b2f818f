package receiver

import (
	"reflect"
	"testing"

	"rdmad/event"
	"rdmad/notify/internal/describe"
)

// fill gives every text, number, flag and pointer in v a value.
func fill(v reflect.Value) {
	switch {
	case !v.CanSet():
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i))
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case v.Kind() == reflect.String:
		v.SetString("text")
	case v.Kind() == reflect.Bool:
		v.SetBool(true)
	case v.CanInt():
		v.SetInt(1)
	case v.CanUint():
		v.SetUint(1)
	}
}

func TestATemplateCanNameEveryFieldOfAnIncident(t *testing.T) {
	var full event.Incident
	fill(reflect.ValueOf(&full).Elem())
	fields := describe.Incident(&full)
	if fields["verdict"] == "" || fields["switch"] == "" || fields["pod_name"] == "" {
		t.Fatalf("the incident has only %v", fields)
	}
	for name := range fields {
		if _, err := ParseTemplate(`{"text": "{{.` + name + `}}"}`); err != nil {
			t.Error(err)
		}
	}
}
