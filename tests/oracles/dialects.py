"""One small network, a -> c <- b, as each format and program would spell it."""

A, B = [0.25, 0.75], [0.5, 0.3, 0.2]
C = [[[0.1, 0.9], [0.2, 0.8], [0.3, 0.7]], [[0.4, 0.6], [0.55, 0.45], [1.0, 0.0]]]

BIF = """network unknown {
}
variable a { type discrete [ 2 ] { yes, no }; }
variable b { type discrete [ 3 ] { lo, mid, hi }; }
variable c { type discrete [ 2 ] { on, off }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b ) { table 0.5, 0.3, 0.2; }
probability ( c | a, b ) {
  (no, hi) 1, 0;
  (yes, mid) 0.2, 0.8;
  (yes, lo) 0.1, 0.9;
  (no, lo) 0.4, 0.6;
  (yes, hi) 0.3, 0.7;
  (no, mid) 0.55, 0.45;
}
"""

JAVABAYES_BIF = """// tables may come first, and have the child slowest
network "My net" { property source = http://example.org/a?b=(c ; }
probability ( "c" "a" "b" ) { table 0.1 0.2 0.3 0.4 0.55 1 /* off */ 0.9 0.8 0.7 0.6 0.45 0 ; }
variable "a" { type discrete[2] { "yes" "no" }; property "position = (1; 2)" ; }
variable "b" { type discrete[3] { "lo" "mid" "hi" }; }
variable "c" { type discrete[2] { "on" "off" }; }
probability ( "a" ) { default 0.25 0.75; }
probability ( "b" ) { table 5.0E-1 .3 0.2; }
"""

DSC = """belief network "unknown"
node a { name : "A"; type : discrete[2] = { "yes", "no" }; position : (1, 2); }
node b { type : discrete [ 3 ] = { "lo", "mid", "hi" }; }
node c { type : discrete [ 2 ] = { "on", "off" }; }
probability ( a ) { 0.25, 0.75; }
probability ( b ) { 0.5, 0.3, 0.2; }
probability ( c | a, b ) {
  default : 1, 0;
  (0, 0) : 0.1, 0.9; (1, 0) : 0.4, 0.6; (0, 1) : 0.2, 0.8; (1, 1) : 0.55, 0.45; (0, 2) : 0.3, 0.7;
}
"""

NET = """net { node_size = (1 2); HR_Desc = "50% sure; {really}"; }
node a { label = "A"; states = ("yes" "no "); }
discrete node b { states = (lo mid hi); % a comment
}
node c { states = ("on" "off"); }
potential (a |) { data = (0.25 0.75); }
potential (b) { data = (0.5 0.3 0.2); experience = (10); }
potential (c | a b) { data = (((0.1 0.9) (0.2 0.8) (0.3 0.7)) ((0.4 0.6) (0.55 0.45) (1 0))); }
"""

DNE = """// ~->[DNET-1]->~
bnet Small {
visual V1 { font = font {shape= "Arial"; size= 9;}; };
define node Chance { kind = NATURE; discrete = TRUE; };
node a (Chance) { states = (yes, no); parents = (); probs = (0.25); comment = "one \\
    \\"two\\""; };
node b (Chance) { statetitles = ("lo", "mid", "hi"); probs = (0.5, 0.3, 0.2); };
node c { states = (on, off); parents = (a, b);
    probs = (((0.1, 0.9), (0.2, 0.8), (0.3, 0.7)), ((0.4, 0.6), (0.55, 0.45), (1, 0))); // no hi ;
};
};
"""

XMLBIF = """
<?xml version="1.0" encoding="US-ASCII"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE (nature|decision|utility) "nature"> ]>
<BIF VERSION="0.3" xmlns="urn:example"><NETWORK><NAME>small</NAME>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>yes</OUTCOME><OUTCOME>no</OUTCOME></VARIABLE>
<VARIABLE><NAME> b </NAME><OUTCOME>lo</OUTCOME><OUTCOME>mid</OUTCOME><OUTCOME>hi</OUTCOME></VARIABLE>
<VARIABLE><NAME>c</NAME><OUTCOME>on</OUTCOME><OUTCOME>off</OUTCOME></VARIABLE>
<DEFINITION><FOR>a</FOR><TABLE>0.25 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><TABLE>0.5 0.3 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>c</FOR><GIVEN>a</GIVEN><GIVEN>b</GIVEN><TABLE>0.1 0.9 0.2 0.8 0.3 0.7 <!-- a is
no --> 0.4 0.6 0.55 0.45 1 0</TABLE></DEFINITION>
</NETWORK></BIF>
"""

XDSL = """<smile version="1.0" id="small"><nodes>
<cpt id="a"><state id="yes"/><state id="no"/><probabilities>0.25 0.75</probabilities></cpt>
<noisymax id="b"><state id="lo"/><state id="mid"/><state id="hi"/>
  <parameters>0.5 0.3 0.2</parameters></noisymax>
<cpt id="c"><state id="on"/><state id="off"/><parents>a b</parents>
  <probabilities>0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.55 0.45 1 0</probabilities></cpt>
</nodes></smile>
"""

UAI = """BAYES
3
2 3 2
3
3 0 1 2 # not in the order of the variables
1 0
1 1
12 0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.55 0.45 1 0
2 0.25 0.75
3 0.5 0.3 0.2
"""

DIALECTS = {
    "bif": BIF,
    "javabayes.bif": JAVABAYES_BIF,
    "dsc": DSC,
    "net": NET,
    "class.net": "class Small { inputs = (); " + NET.partition("\n")[2] + "}",
    "dne": DNE,
    "xmlbif": XMLBIF,
    "xdsl": XDSL,
    "uai": UAI,
}
