"""Scripts with a fault. A line that begins with "-" is in the broken one alone, and one with "+" in the repaired."""

import re

HEAD = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
torch.manual_seed(0)
x = torch.randn(64, 8)
y, labels = x[:, :1].sin() + x[:, 1:2], x[:, :4].argmax(1)
def mlp(outputs=1, *middle):
    return nn.Sequential(nn.Linear(8, 32), *(middle or [nn.ReLU()]), nn.Linear(32, outputs))
def fit(parameters, loss_of, steps=40):
    optimizer = torch.optim.Adam(parameters, 0.01)
    for step in range(steps):
        optimizer.zero_grad()
        loss_of(step).backward()
        optimizer.step()
"""


def read(text):
    """The cases under their headings, each as the broken script and the repaired."""
    names, bodies = (parts := re.split(r"^== (.*)\n", text, flags=re.M))[1::2], parts[2::2]
    return {
        name: tuple(
            "".join(line[1:] + "\n" for line in body.strip("\n").split("\n") if line[:1] != other) for other in "+-"
        )
        for name, body in zip(names, bodies, strict=True)
    }


CASES = read("""
== a detach, and not the target's
 model, teacher = mlp(), mlp()
 def loss(step):
-    return F.mse_loss(model[2](model[:2](x).detach()), teacher(x).detach())  # why?
+    return F.mse_loss(model[2](model[:2](x)), teacher(x).detach())  # why?
 fit(model.parameters(), loss)

== a detach in a chain over several lines
 model = mlp()
 def loss(step):
     hidden = (
         model[0](x)  # the stem
-        .detach()
         .relu()
     )
     return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== a statement that only detaches
 model = mlp()
 def loss(step):
     hidden = model[:2](x)
-    hidden = hidden.detach()
     return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== two detaches in a row
 model = mlp()
 def loss(step):
-    hidden = model[0](x).detach()
-    hidden = hidden.relu().data
+    hidden = model[0](x)
+    hidden = hidden.relu()
     return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== detach in place
 model = mlp()
 def loss(step):
-    hidden = model[:2](x); hidden.detach_()
+    hidden = model[:2](x)
     return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== a loss rebuilt from its number
 model = mlp()
-fit(model.parameters(), lambda step: torch.tensor(F.mse_loss(model(x), y).item() / 4, requires_grad=True))
+fit(model.parameters(), lambda step: F.mse_loss(model(x), y) / 4)

== losses gathered as numbers
 model = mlp()
 def loss(step):
     parts = []
     for rows in torch.arange(64).chunk(2):
-        parts.append(F.mse_loss(model(x[rows]), y[rows]).item())
-    return torch.tensor(parts, requires_grad=True).mean()
+        parts.append(F.mse_loss(model(x[rows]), y[rows]))
+    return torch.stack(parts).mean()
 fit(model.parameters(), loss)

== a round trip through numpy
 model = mlp()
 def loss(step):
-    hidden = model[:2](x).detach().cpu().numpy()
-    return F.mse_loss(model[2](torch.from_numpy(hidden)), y)
+    hidden = model[:2](x)
+    return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== a penalty added as a number
 model = mlp()
 def loss(step):
-    penalty = model[0].weight.square().sum().item()
+    penalty = model[0].weight.square().sum()
     return F.mse_loss(model(x), y) + 0.012345 * penalty
 fit(model.parameters(), loss)

== a gradient penalty without a graph
 model = mlp(1, nn.Tanh())
 def loss(step):
     point = x.clone().requires_grad_()
-    (slope,) = torch.autograd.grad(model(point).sum(), point)
+    (slope,) = torch.autograd.grad(model(point).sum(), point, create_graph=True)
     return F.mse_loss(model(x), y) + slope.square().mean()
 fit(model.parameters(), loss)

== no_grad around the prediction and the target
 model, teacher = mlp(), mlp()
 def loss(step):
-    with torch.no_grad():
-        guess = model(x)
-        guess = guess * 2  # scaled
+    guess = model(x)
+    guess = guess * 2  # scaled
+    with torch.no_grad():
         target = teacher(x)
     return F.mse_loss(guess, target)
 fit(model.parameters(), loss)

== no_grad as a decorator
 model = mlp()
-@torch.no_grad()
 def encode(batch):
     return model[:2](batch)
 fit(model.parameters(), lambda step: F.mse_loss(model[2](encode(x)), y))

== no_grad among other managers
 model = mlp()
 def loss(step):
-    with torch.no_grad(), torch.autocast("cpu", enabled=False):
+    with torch.autocast("cpu", enabled=False):
         hidden = model[:2](x)
     return F.mse_loss(model[2](hidden), y)
 fit(model.parameters(), loss)

== everything frozen
 model = mlp()
-for p in model.parameters():
-    p.requires_grad = False
 fit(model.parameters(), lambda step: F.mse_loss(model(x), y))

== a reentrant checkpoint
 from torch.utils.checkpoint import checkpoint as recomputed
 model = mlp()
-fit(model.parameters(), lambda step: F.mse_loss(model[2](recomputed(model[:2], x, use_reentrant=True)), y))
+fit(model.parameters(), lambda step: F.mse_loss(model[2](recomputed(model[:2], x, use_reentrant=False)), y))

== one detach for both players
 G, D = mlp(8), mlp()
 one, other = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())
 for step in range(20):
-    fake = G(x).detach()
+    fake = G(x)
     other.zero_grad()
-    (F.softplus(D(fake)) + F.softplus(-D(x + 1))).mean().backward()
+    (F.softplus(D(fake.detach())) + F.softplus(-D(x + 1))).mean().backward()
     other.step()
     one.zero_grad()
     F.softplus(-D(fake)).mean().backward()
     one.step()

== the state of a GRU is carried
 rnn, state = nn.GRU(8, 1), None
 opt = torch.optim.Adam(rnn.parameters(), 0.01)
 for step in range(20):
     out, state = rnn(x, state)
     opt.zero_grad()
     F.mse_loss(out, y).backward()
+    state = state.detach()
     opt.step()

== the state of an LSTM is carried through a model
 class Net(nn.LSTM):
     def forward(self, batch, hidden):
         out, hidden = super().forward(batch, hidden)
         return 2 * out, hidden
 rnn, state = Net(8, 1), None
 opt = torch.optim.Adam(rnn.parameters(), 0.01)
 for step in range(20):
     out, state = rnn(x, state)
     opt.zero_grad()
     F.mse_loss(out, y).backward()
+    state = tuple(each.detach() for each in state)
     opt.step()

== a state is carried in the model
 class Net(nn.GRUCell):
     state = None
     def forward(self, batch):
+        self.state = None if self.state is None else self.state.detach()
         self.state = super().forward(batch, self.state)
         return self.state
 rnn = Net(8, 1)
 fit(rnn.parameters(), lambda step: F.mse_loss(rnn(x), y))

== a running baseline is carried
 model, baseline = mlp(), torch.zeros(())
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     out = model(x)
     baseline = 0.9 * baseline + 0.1 * out.square().mean()
     loss = F.mse_loss(out, y) + 0.1 * baseline
     opt.zero_grad()
     loss.backward()
+    baseline = baseline.detach()
     opt.step()

== features computed once by a layer that learns
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
-hidden = model[0](x)
-features = hidden.relu()
 for step in range(20):
+    hidden = model[0](x)
+    features = hidden.relu()
     opt.zero_grad()
     F.mse_loss(model[2](features), y).backward()
     opt.step()

== targets computed once by a teacher
 model, teacher = mlp(), mlp()
-target = 2 * teacher(x)
+target = (2 * teacher(x)).detach()
 fit(model.parameters(), lambda step: F.mse_loss(model(x), target))

== two tasks on one trunk
 model = mlp(2)
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     out = model(x)
     opt.zero_grad()
-    F.mse_loss(out[:, :1], y).backward()
+    F.mse_loss(out[:, :1], y).backward(retain_graph=True)
     F.mse_loss(out[:, 1:], -y).backward()
     opt.step()

== backward twice in a late step
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(40):
     loss = F.mse_loss(model(x), y)
     opt.zero_grad()
     loss.backward()
-    if step == 27:
-        loss.backward()
     opt.step()

== a residual added in place
 model = mlp(8)
 def loss(step):
     out = model(x).sigmoid()
-    out += x - 1
+    out = out + (x - 1)
     return F.mse_loss(out[:, :1], y)
 fit(model.parameters(), loss)

== a method that writes in place
 model = mlp()
 def loss(step):
     out = model(x).tanh()
-    out.mul_(3)
+    out = out.mul(3)
     return F.mse_loss(out, y)
 fit(model.parameters(), loss)

== a write into a slice
 model = mlp(2)
 def loss(step):
     out = model(x).tanh()
+    out = out.clone()
     out[:, 1] = 0
     return F.mse_loss(out.sum(1, keepdim=True), y)
 fit(model.parameters(), loss)

== a layer that works in place
-model = mlp(1, nn.ReLU(inplace=True), nn.Dropout(0.1, True))
+model = mlp(1, nn.ReLU(inplace=True), nn.Dropout(0.1, False))
 fit(model.parameters(), lambda step: F.mse_loss(model(x), y))

== the critic is stepped before the actor's backward
 actor, critic = mlp(8), mlp()
 one, other = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
 for step in range(20):
     critic_loss = F.mse_loss(critic(x), y)
-    actor_loss = -critic(actor(x)).mean()
     other.zero_grad()
     critic_loss.backward()
     other.step()
     one.zero_grad()
+    actor_loss = -critic(actor(x)).mean()
     actor_loss.backward()
     one.step()

== no zero_grad
 model = mlp()
 opt = torch.optim.SGD(model.parameters(), 0.05)
 for step in range(60):
     loss = F.mse_loss(model(x), y)
+    opt.zero_grad()
     loss.backward()
     opt.step()

== zero_grad once an epoch
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for epoch in range(6):
-    opt.zero_grad()
     for rows in torch.arange(64).chunk(16):
+        opt.zero_grad()
         F.mse_loss(model(x[rows]), y[rows]).backward()
         opt.step()

== no zero_grad while accumulating
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(160):
     F.mse_loss(model(x), y).backward()
     if step % 2:
         opt.step()
+        opt.zero_grad()

== zero_grad without brackets
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(60):
-    opt.zero_grad
+    opt.zero_grad()
     F.mse_loss(model(x), y).backward()
     opt.step()

== an update by hand that never clears
 w = torch.zeros(8, 1, requires_grad=True)
 for step in range(60):
     F.mse_loss(x @ w, y).backward()
     with torch.no_grad():
         w -= 0.05 * w.grad
+        w.grad = None

== zero_grad between backward and the step
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
+    opt.zero_grad()  # fresh
     F.mse_loss(model(x), y).backward()
-    opt.zero_grad()  # fresh
     opt.step()

== zero_grad in every part of an accumulation
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(80):
-    opt.zero_grad()
     F.mse_loss(model(x[step % 4 :: 4]), y[step % 4 :: 4]).backward()
     if step % 4 == 3:
         opt.step()
+        opt.zero_grad()

== the step before backward
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     opt.zero_grad()
     loss = F.mse_loss(model(x), y)
-    opt.step()
     loss.backward()
+    opt.step()

== a step once an epoch
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for epoch in range(6):
     for rows in torch.arange(64).chunk(8):
         opt.zero_grad()
         F.mse_loss(model(x[rows]), y[rows]).backward()
+        opt.step()
-    opt.step()

== no step
 def train(net, optimizer):
     for step in range(20):
         optimizer.zero_grad()
         F.mse_loss(net(x), y).backward()
         nn.utils.clip_grad_norm_(net.parameters(), 1.0)
+        optimizer.step()
 model = mlp()
 train(model, torch.optim.Adam(model.parameters(), 0.01))

== the wrong optimizer steps
 G, D = mlp(8), mlp()
 one, other = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())
 for step in range(20):
     other.zero_grad()
     (F.softplus(D(G(x).detach())) + F.softplus(-D(x + 1))).mean().backward()
     other.step()
     one.zero_grad()
     F.softplus(-D(G(x))).mean().backward()
-    other.step()
+    one.step()

== no backward
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     opt.zero_grad()
     loss = F.mse_loss(model(x), y)
     shown = loss.item()
+    loss.backward()
     opt.step()

== neither backward nor a step
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     opt.zero_grad()
     loss = F.mse_loss(model(x), y)
+    loss.backward()
+    opt.step()

== backward after the loop over the batches
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for epoch in range(6):
     for rows in torch.arange(64).chunk(8):
         loss = F.mse_loss(model(x[rows]), y[rows])
-    opt.zero_grad()
-    loss.backward()
-    opt.step()
+        opt.zero_grad()
+        loss.backward()
+        opt.step()

== backward on one term of the sum
 model = mlp(2)
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     out = model(x)
     main = F.mse_loss(out[:, :1], y)
     extra = F.mse_loss(out[:, 1:], -y)
     total = main + extra
     opt.zero_grad()
-    main.backward()
+    total.backward()
     opt.step()

== the sum is overwritten by one term
 model = mlp(2)
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
     out = model(x)
     main = F.mse_loss(out[:, :1], y)
     loss = main + F.mse_loss(out[:, 1:], -y)
-    loss = main
     opt.zero_grad()
     loss.backward()
     opt.step()

== an evaluation in a function
 @torch.no_grad()
 def evaluate(net):
     net.eval()
     return F.mse_loss(net(x), y).item()
 model = mlp(1, nn.ReLU(), nn.Dropout(0.3))
 def loss(step):
     if step % 10 == 5:
         print(evaluate(model))
+        model.train()
     return F.mse_loss(model(x), y)
 fit(model.parameters(), loss)

== an evaluation written out
 model = mlp(1, nn.BatchNorm1d(32), nn.ReLU())
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for epoch in range(4):
     for step in range(10):
         opt.zero_grad()
         F.mse_loss(model(x), y).backward()
         opt.step()
     model.eval()
     with torch.no_grad():
         score = F.mse_loss(model(x), y)
+    model.train()
     print(score)

== a softmax at the end of a Sequential
 model = nn.Sequential(
     nn.Linear(8, 4),
-    nn.Softmax(dim=1),
 )
 fit(model.parameters(), lambda step: F.cross_entropy(model(x), labels))

== a softmax that is a layer of the model
 class Net(nn.Module):
     def __init__(self):
         super().__init__()
         self.body, self.out = mlp(4), nn.Softmax(1)
     def forward(self, batch):
-        return self.out(self.body(batch))
+        return self.body(batch)
 model = Net()
 fit(model.parameters(), lambda step: F.cross_entropy(model(x), labels))

== a sigmoid before a loss with logits
 model = mlp()
 def loss(step):
     out = model(x)
-    out = torch.sigmoid(out)
     return F.binary_cross_entropy_with_logits(out, (y > 0).float())
 fit(model.parameters(), loss)

== a softmax before nll_loss
 model = mlp(4)
-fit(model.parameters(), lambda step: F.nll_loss(F.softmax(model(x), dim=1), labels))
+fit(model.parameters(), lambda step: F.nll_loss(F.log_softmax(model(x), dim=1), labels))

== logits into NLLLoss
 model, criterion = mlp(4), nn.NLLLoss()
-fit(model.parameters(), lambda step: criterion(model(x), labels))
+fit(model.parameters(), lambda step: criterion(F.log_softmax(model(x), dim=1), labels))

== log_softmax over the batch
 model = mlp(4)
-fit(model.parameters(), lambda step: F.nll_loss(F.log_softmax(model(x), dim=0), labels))
+fit(model.parameters(), lambda step: F.nll_loss(F.log_softmax(model(x), dim=1), labels))

== a column against a row in a loss
 model = mlp()
-fit(model.parameters(), lambda step: F.mse_loss(model(x), y[:, 0]))
+fit(model.parameters(), lambda step: F.mse_loss(model(x).squeeze(1), y[:, 0]))

== a row against a column that meets a column
 model, row = mlp(), y[:, 0]
 def loss(step):
-    target = 2 * row - 1 + 0.5 * model(x).detach()
+    target = (2 * row - 1).unsqueeze(1) + 0.5 * model(x).detach()
     return F.mse_loss(model(x), target)
 fit(model.parameters(), loss)

== a root of zero
 model = mlp()
-fit(model.parameters(), lambda step: F.mse_loss(model(x), y) + torch.sqrt((x * 0 * model(x)).square()).mean())
+fit(model.parameters(), lambda step: F.mse_loss(model(x), y) + torch.sqrt((x * 0 * model(x)).square() + 1e-12).mean())

== a late root of zero, as a power
 model = mlp()
 def loss(step):
     size = (model(x) * float(step != 27)).square().sum()
-    return F.mse_loss(model(x), y) + 0.01 * size**0.5
+    return F.mse_loss(model(x), y) + 0.01 * (size + 1e-12)**0.5
 fit(model.parameters(), loss)

== logarithms of zero
 model, target = mlp(), (y > 0).float()
 def loss(step):
     p = torch.sigmoid(40 * model(x))
-    return -(target * torch.log(p) + (1 - target) * torch.log(1 - p)).mean()
+    return -(target * torch.log(p + 1e-12) + (1 - target) * torch.log(1 - p + 1e-12)).mean()
 fit(model.parameters(), loss)

== a head that the optimizer lacks
 body = mlp(8)
 head = nn.Linear(8, 1)
-opt = torch.optim.Adam(body.parameters(), 0.01)
+opt = torch.optim.Adam([*body.parameters(), *head.parameters()], 0.01)
 for step in range(20):
     opt.zero_grad()
     F.mse_loss(head(body(x)), y).backward()
     opt.step()

== a part of a model that the optimizer lacks
 class Net(nn.Module):
     def __init__(self):
         super().__init__()
         self.body = mlp(8)
         self.head = nn.Linear(8, 1)
 model = Net()
-opt = torch.optim.Adam([{"params": model.head.parameters()}], 0.01)
+opt = torch.optim.Adam([{"params": model.head.parameters()}, {"params": model.body.parameters()}], 0.01)
 for step in range(20):
     opt.zero_grad()
     F.mse_loss(model.head(model.body(x)), y).backward()
     opt.step()

== a bare parameter that the optimizer lacks
 model = mlp()
 scale = nn.Parameter(torch.ones(()))
-fit(model.parameters(), lambda step: F.mse_loss(scale * model(x), y))
+fit([*model.parameters(), scale], lambda step: F.mse_loss(scale * model(x), y))

== a head replaced after the optimizer was built
 model = mlp(4)
-opt = torch.optim.Adam(model.parameters(), 0.01)
-schedule = torch.optim.lr_scheduler.StepLR(opt, 10, 0.9)
 model[2] = nn.Linear(32, 1)
+opt = torch.optim.Adam(model.parameters(), 0.01)
+schedule = torch.optim.lr_scheduler.StepLR(opt, 10, 0.9)
 for step in range(20):
     opt.zero_grad()
     F.mse_loss(model(x), y).backward()
     opt.step()
     schedule.step()

== layers in a plain list
 class Net(nn.Module):
     def __init__(self):
         super().__init__()
-        self.layers = []
+        self.layers = nn.ModuleList([])
         for _ in range(2):
             self.layers.append(nn.Linear(8, 8))
         self.head = nn.Linear(8, 1)
     def forward(self, batch):
         for layer in self.layers:
             batch = layer(batch)
         return self.head(batch)
 model = Net()
 fit(model.parameters(), lambda step: F.mse_loss(model(x), y))

== a rate that is too high, as a default of argparse
 import argparse
 parser = argparse.ArgumentParser()
 parser.add_argument("--gain", type=float, default=5.0)
-parser.add_argument("-l", "--lr", type=float, default=5.0)
+parser.add_argument("-l", "--lr", type=float, default=0.05)
 args, model = parser.parse_args([]), mlp()
 opt = torch.optim.SGD(model.parameters(), lr=args.lr, momentum=0.9)
 for step in range(40):
     opt.zero_grad()
     F.mse_loss(model(x), y).backward()
     opt.step()

== a rate that is too low, by way of settings and an argument
-CONFIG = {"rate": 1e-8, "eps": 1e-8}
+CONFIG = {"rate": 1e-2, "eps": 1e-8}
 def train(net, speed=0.5):
     opt = torch.optim.Adam(net.parameters(), speed, eps=CONFIG["eps"])
     for step in range(60):
         opt.zero_grad()
         F.mse_loss(net(x), y).backward()
         opt.step()
 train(mlp(), CONFIG["rate"])

== a rate that is not in the source
 import json
 settings, model = json.loads('{"lr": 1e-8}'), mlp()
-opt = torch.optim.Adam(model.parameters(), settings["lr"])
+opt = torch.optim.Adam(model.parameters(), settings["lr"] * 1e6)
 for step in range(60):
     opt.zero_grad()
     F.mse_loss(model(x), y).backward()
     opt.step()

== a rate that is too high in an update by hand
-w, lr = torch.ones(8, 1, requires_grad=True), 2.0
+w, lr = torch.ones(8, 1, requires_grad=True), 0.2
 for step in range(60):
     F.mse_loss(x @ w, y).backward()
     with torch.no_grad():
         w -= lr * w.grad
     w.grad = None

== a warm-up that is never stepped
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 schedule = torch.optim.lr_scheduler.LambdaLR(opt, lambda step: min(1, step / 10))
 for step in range(40):
     opt.zero_grad()
     F.mse_loss(model(x), y).backward()
     opt.step()
+    schedule.step()

== a round trip with functions that torch has too
 model = mlp()
 def loss(step):
     hidden = model[0](x)
-    hidden = hidden.detach().numpy()
-    squashed = np.tanh(hidden)
-    return F.mse_loss(model[2](torch.tensor(squashed)), y)
+    squashed = torch.tanh(hidden)
+    return F.mse_loss(model[2](squashed), y)
 fit(model.parameters(), loss)

== a carried state that retain_graph has kept
 rnn, state = nn.GRU(8, 1), None
 opt = torch.optim.Adam(rnn.parameters(), 0.01)
 for step in range(20):
     out, state = rnn(x, state)
     opt.zero_grad()
-    F.mse_loss(out, y).backward(retain_graph=True)
+    F.mse_loss(out, y).backward()
+    state = state.detach()
     opt.step()

== an advantage that both losses share
 actor, critic = mlp(4), mlp()
 one, other = torch.optim.Adam(actor.parameters(), 0.01), torch.optim.Adam(critic.parameters(), 0.01)
 for step in range(30):
     policy = torch.distributions.Categorical(logits=actor(x))
     action = policy.sample()
     advantage = (action == labels).float() - critic(x).squeeze(1)
     other.zero_grad()
     advantage.square().mean().backward()
     other.step()
     one.zero_grad()
-    (-policy.log_prob(action) * advantage).mean().backward()
+    (-policy.log_prob(action) * advantage.detach()).mean().backward()
     one.step()

== a sigmoid that a second term needs
 model, mask = mlp(), (y > 0).float()
 def loss(step):
     logits = model(x)
     probs = torch.sigmoid(logits)
-    return F.binary_cross_entropy_with_logits(probs, mask) - (probs * mask).mean()
+    return F.binary_cross_entropy_with_logits(logits, mask) - (probs * mask).mean()
 fit(model.parameters(), loss)

== a sigmoid whose result is thresholded after the training
 model, mask = nn.Sequential(mlp(), nn.Sigmoid()), (y > 0).float()
-fit(model.parameters(), lambda step: F.binary_cross_entropy_with_logits(model(x), mask))
+fit(model.parameters(), lambda step: F.binary_cross_entropy_with_logits(model(x).logit(1e-6), mask))
 print(((model(x) > 0.5) == mask).float().mean())

== a rate from outside, on the line that builds the model
 import json
-model = nn.Linear(8, 1); opt = torch.optim.SGD(model.parameters(), json.loads("5"))
+model = nn.Linear(8, 1); opt = torch.optim.SGD(model.parameters(), json.loads("5") / 10)
 for step in range(60):
     opt.zero_grad()
     F.mse_loss(model(x), y).backward()
     opt.step()

== a softmax whose result is read as a confidence after the training
 model = nn.Sequential(mlp(4), nn.Softmax(1))
-fit(model.parameters(), lambda step: F.cross_entropy(model(x), labels))
+fit(model.parameters(), lambda step: F.cross_entropy(model(x).clamp(min=1e-12).log(), labels))
 print(model(x).max(1).values.mean())

== a softmax whose result only chooses a class
-model = nn.Sequential(mlp(4), nn.Softmax(1))
+model = nn.Sequential(mlp(4))
 def evaluate(net):
     out = net(x)
     _, chosen = torch.max(out.data, 1)
     return chosen, out.argmax(1), F.cross_entropy(out, labels)
 fit(model.parameters(), lambda step: F.cross_entropy(model(x), labels))
 evaluate(model)

== a detached tensor that goes to NumPy after the training
 model = mlp()
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(20):
-    hidden = model[:2](x).detach()
+    hidden = model[:2](x)
     opt.zero_grad()
     F.mse_loss(model[2](hidden), y).backward()
     opt.step()
-print(hidden.cpu().numpy().std())
+print(hidden.detach().cpu().numpy().std())

== a carried state in a loop of one line
 model, state = mlp(), torch.zeros(64, 1)
 opt = torch.optim.SGD(model.parameters(), 0.05)
 for step in range(20):
     state = model(x + state)
-    opt.zero_grad(); F.mse_loss(state, y).backward(); opt.step()
+    opt.zero_grad(); F.mse_loss(state, y).backward(); state = state.detach(); opt.step()

== a crash that hides two more faults
 model = mlp(4)
 opt = torch.optim.Adam(model.parameters(), 0.01)
 for step in range(60):
-    loss = F.cross_entropy(model(x).softmax(1), labels).detach()
+    loss = F.cross_entropy(model(x), labels)
+    opt.zero_grad()
     loss.backward()
     opt.step()
""")
