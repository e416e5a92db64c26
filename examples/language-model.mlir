// The smallest language model: an embedding, one MLP, a head tied to the embedding, and the loss.
// Three ranks do not divide its vocabulary of 1000.
//
//     tpo compile examples/language-model.mlir --tp 3 --mode train -o model.json
//     tpo-run model.json --lengths 7,100,41 --check

!hidden = tensor<?x128xf32>
!inner = tensor<?x512xf32>
!logits = tensor<?x1000xf32>

func.func @main(%ids: !tpo.ids {tpo.name = "token_ids"}, %labels: !tpo.ids {tpo.name = "labels"},
                %sequences: !tpo.sequences)
    -> (!logits {tpo.name = "logits"}, !tpo.totals {tpo.name = "loss"}) {
  %words = tpo.parameter "words.weight" : tensor<1000x128xf32>
  %places = tpo.parameter "places.weight" frozen : tensor<512x128xf32>
  %w_in = tpo.parameter "fc1.weight" : tensor<512x128xf32>
  %w_out = tpo.parameter "fc2.weight" : tensor<128x512xf32>
  %scale = tpo.parameter "norm.weight" : tensor<128xf32>
  %shift = tpo.parameter "norm.bias" : tensor<128xf32>

  %word = tpo.embedding %words, %ids : tensor<1000x128xf32> -> !hidden
  %place = tpo.positions %places, %sequences : tensor<512x128xf32> -> !hidden
  %x = tpo.add %word, %place : !hidden

  %inner = tpo.linear %x, %w_in : !hidden, tensor<512x128xf32> -> !inner
  %activated = tpo.activate gelu %inner : !inner
  %update = tpo.linear %activated, %w_out : !inner, tensor<128x512xf32> -> !hidden
  %y = tpo.add %x, %update : !hidden

  %normed = tpo.layer_norm %y, %scale, %shift epsilon = 1.0e-5 : !hidden, tensor<128xf32>
  %logits = tpo.linear %normed, %words : !hidden, tensor<1000x128xf32> -> !logits
  %losses = tpo.cross_entropy %logits, %labels : !logits
  %loss = tpo.loss_sum %losses, %labels
  return %logits, %loss : !logits, !tpo.totals
}
