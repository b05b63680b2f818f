// Package cond compiles the conditions of rules, receivers and silences.
package cond

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr"
	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/vm"

	"rdmad/event"
)

// maxLength bounds a condition's text, in bytes.
const maxLength = 4096

// A Cond is a type-checked condition. The zero value is not set, and matches
// nothing. It is safe for concurrent use.
type Cond struct {
	text    string
	program *vm.Program
	// names are the variables that the text uses.
	names []string
	// kinds are the kinds that the text names.
	kinds []event.Kind
	// only are the kinds that the condition is restricted to, or nil for any.
	only []event.Kind
	// kindOnly means that the restriction is the whole condition.
	kindOnly bool
}

// Compile parses and checks a condition.
func Compile(text string) (Cond, error) {
	if len(text) > maxLength {
		return Cond{}, fmt.Errorf("the condition has %d bytes; the limit is %d", len(text), maxLength)
	}
	// Given a pointer here, expr would look each variable up by its name at every match.
	program, err := expr.Compile(text, expr.Env(Vars{}), expr.AsBool())
	if fault, ok := errors.AsType[*file.Error](err); ok {
		err = fmt.Errorf("%s, at column %d", fault.Message, fault.Column+1)
	}
	if err != nil {
		return Cond{}, fmt.Errorf(`%w; write a condition such as kind == "port.down" && device == "mlx5_0"`, err)
	}
	// The program's own tree is optimised beyond recognition.
	tree, err := parser.Parse(text)
	if err != nil {
		return Cond{}, err
	}
	var check checker
	ast.Walk(&tree.Node, &check)
	c := Cond{text: text, program: program, names: check.names, kinds: check.kinds, only: restriction(tree.Node)}
	name, _, _ := comparison(tree.Node)
	c.kindOnly = c.only != nil && name == "kind"
	return c, check.err
}

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Cond) UnmarshalText(text []byte) (err error) {
	*c = Cond{}
	if len(text) > 0 {
		*c, err = Compile(string(text))
	}
	return err
}

// MarshalText implements [encoding.TextMarshaler].
func (c Cond) MarshalText() ([]byte, error) { return []byte(c.text), nil }

func (c Cond) String() string { return c.text }

// Equal reports whether two conditions have the same text.
func (c Cond) Equal(other Cond) bool { return c.text == other.text }

// IsZero reports whether c is not set.
func (c Cond) IsZero() bool { return c.program == nil }

// Match reports whether the condition is true of v. One that fails at run time,
// as on a division by zero, is false.
func (c Cond) Match(v *Vars) bool {
	if c.IsZero() || (c.only != nil && !slices.Contains(c.only, event.Kind(v.Kind))) {
		return false
	}
	if c.kindOnly {
		return true
	}
	result, err := expr.Run(c.program, v)
	return err == nil && result == true
}

// MatchIncident reports whether the condition is true of inc, or of any of its faults.
func (c Cond) MatchIncident(inc *event.Incident) bool {
	matches := func(f event.Fault) bool { return c.Match(OfFault(&f)) }
	return c.Match(OfIncident(inc)) || slices.ContainsFunc(inc.Faults, matches)
}

// Only returns the only kinds that the condition can be true of, or nil for any.
func (c Cond) Only() []event.Kind { return c.only }

// Names reports whether the condition's text names the kind.
func (c Cond) Names(kind event.Kind) bool { return slices.Contains(c.kinds, kind) }

// CheckKinds fails if the condition names a kind that is neither in the catalogue
// nor among own, since a misspelt one would never match.
func (c Cond) CheckKinds(own []event.Kind) error {
	for _, kind := range c.kinds {
		if !kind.Known() && !slices.Contains(own, kind) {
			return fmt.Errorf("there is no kind %q; rdmad explain lists them", kind)
		}
	}
	return nil
}

// CheckForIncidents fails if the condition uses a name that only events have. On an
// incident that name would always be empty.
func (c Cond) CheckForIncidents() error {
	for _, name := range c.names {
		if slices.Contains(eventOnly, name) {
			return fmt.Errorf("only events have %s, and this condition is on incidents; "+
				"use names such as kind, severity, scope, code and message", name)
		}
	}
	return nil
}

// A checker collects the names and kinds in a condition, and checks the values that
// it compares severity and scope with.
type checker struct {
	names []string
	kinds []event.Kind
	err   error
}

func (c *checker) Visit(node *ast.Node) {
	if identifier, ok := (*node).(*ast.IdentifierNode); ok {
		c.names = append(c.names, identifier.Value)
	}
	name, operator, values := comparison(*node)
	var allowed []string
	switch name {
	case "kind":
		c.kinds = append(c.kinds, asKinds(values)...)
		return
	case "severity":
		allowed = []string{event.Info.String(), event.Warning.String(), event.Critical.String()}
	case "scope":
		allowed = []string{string(event.ScopeNode), string(event.ScopeFabric), string(event.ScopeApplication)}
	default:
		return
	}
	if strings.ContainsAny(operator, "<>") {
		c.err = fmt.Errorf(`%s would compare %s as text; list the values, as in %s in ["%s"]`,
			operator, name, name, strings.Join(allowed[1:], `", "`))
	}
	for _, value := range values {
		if !slices.Contains(allowed, value) {
			c.err = fmt.Errorf("%s is never %q; use %s", name, value, strings.Join(allowed, ", "))
		}
	}
}

// comparison takes apart `name == "value"`, `name in ["a", "b"]` and the like.
func comparison(node ast.Node) (name, operator string, values []string) {
	binary, ok := node.(*ast.BinaryNode)
	if !ok || !slices.Contains([]string{"==", "!=", "in", "<", "<=", ">", ">="}, binary.Operator) {
		return "", "", nil
	}
	identifier, ok := binary.Left.(*ast.IdentifierNode)
	if !ok {
		return "", "", nil
	}
	operands := []ast.Node{binary.Right}
	if array, ok := binary.Right.(*ast.ArrayNode); ok {
		operands = array.Nodes
	}
	for _, operand := range operands {
		literal, ok := operand.(*ast.StringNode)
		if !ok {
			return "", "", nil
		}
		values = append(values, literal.Value)
	}
	return identifier.Value, binary.Operator, values
}

// restriction returns the only kinds of which node can be true, or nil for any.
// It spares most events the evaluation of most rules.
func restriction(node ast.Node) []event.Kind {
	if name, operator, values := comparison(node); name == "kind" && (operator == "==" || operator == "in") {
		return asKinds(values)
	}
	if binary, ok := node.(*ast.BinaryNode); ok && (binary.Operator == "&&" || binary.Operator == "and") {
		if kinds := restriction(binary.Left); kinds != nil {
			return kinds
		}
		return restriction(binary.Right)
	}
	return nil
}

func asKinds(values []string) []event.Kind {
	var kinds []event.Kind
	for _, value := range values {
		kinds = append(kinds, event.Kind(value))
	}
	return kinds
}
